/* As much of a net plugin as ferryctl looks at: a table that starts with the network's name. */
const char *const ncclNetPlugin_v8[] = {NETWORK};
