/* The sizes and offsets that NCCL expects of abi.h's types. Only abi.h includes this. */
#pragma once

#define NET_SIZE(type, bytes) _Static_assert(sizeof(struct type) == (bytes), #type)
#define NET_AT(type, field, offset) _Static_assert(offsetof(struct type, field) == (offset), #field)
#define NET_SLOT(field, slot) NET_AT(net_table, field, 8 * (slot))
#define NET_FROM_V9(field, v9, v12)       \
    NET_AT(net_properties_v9, field, v9); \
    NET_AT(net_properties_v12, field, v12)
#define NET_FROM_V8(field, v8, v9)        \
    NET_AT(net_properties_v8, field, v8); \
    NET_FROM_V9(field, v9, v9)
#define NET_FROM_V7(field, v7, v8, v9)    \
    NET_AT(net_properties_v7, field, v7); \
    NET_FROM_V8(field, v8, v9)
#define NET_FROM_V6(field, v6, v8, v9)    \
    NET_AT(net_properties_v6, field, v6); \
    NET_FROM_V7(field, v6, v8, v9)

_Static_assert(sizeof(enum net_result) == sizeof(int), "results are ints");

NET_SIZE(net_table, 176);
NET_SLOT(name, 0);
NET_SLOT(init, 1);
NET_SLOT(devices, 2);
NET_SLOT(get_properties, 3);
NET_SLOT(listen, 4);
NET_SLOT(connect, 5);
NET_SLOT(accept, 6);
NET_SLOT(reg_mr, 7);
NET_SLOT(reg_mr_dmabuf, 8);
NET_SLOT(dereg_mr, 9);
NET_SLOT(isend, 10);
NET_SLOT(irecv, 11);
NET_SLOT(iflush, 12);
NET_SLOT(test, 13);
NET_SLOT(close_send, 14);
NET_SLOT(close_recv, 15);
NET_SLOT(close_listen, 16);
NET_SLOT(get_device_mr, 17);
NET_SLOT(irecv_consumed, 18);
NET_SLOT(make_vdevice, 19);
NET_SLOT(finalize, 20);
NET_SLOT(set_hints, 21);

NET_SIZE(net_properties_v6, 48);
NET_SIZE(net_properties_v7, 56);
NET_SIZE(net_properties_v8, 64);
NET_SIZE(net_properties_v9, 104);
NET_SIZE(net_properties_v11, 112);
NET_SIZE(net_properties_v12, 128);
NET_FROM_V6(name, 0, 0, 0);
NET_FROM_V6(pci_path, 8, 8, 8);
NET_FROM_V6(guid, 16, 16, 16);
NET_FROM_V6(pointer_support, 24, 24, 24);
NET_FROM_V8(registration_is_global, 28, 28);
NET_FROM_V9(force_flush, 32, 32);
NET_FROM_V6(speed_mbps, 28, 32, 36);
NET_FROM_V6(port, 32, 36, 40);
NET_FROM_V6(latency_us, 36, 40, 44);
NET_FROM_V6(comms_max, 40, 44, 48);
NET_FROM_V6(group_max, 44, 48, 52);
NET_FROM_V7(device_type, 48, 52, 56);
NET_FROM_V7(device_version, 52, 56, 60);
NET_FROM_V9(members, 64, 64);
NET_FROM_V9(message_max, 88, 104);
NET_FROM_V9(collective_max, 96, 112);
NET_AT(net_properties_v11, multi_request_max, 104);
NET_AT(net_properties_v12, multi_request_max, 120);
NET_AT(net_properties_v12, rail, 124);
NET_AT(net_properties_v12, plane, 126);

NET_SIZE(net_members_v9, 20);
NET_AT(net_members_v9, devices, 4);
NET_SIZE(net_members_v12, 36);
NET_AT(net_members_v12, devices, 4);
NET_SIZE(net_config, 4);
NET_SIZE(net_peer_hints, 16);
NET_SIZE(net_hints, 44);
NET_AT(net_hints, receive, 16);
NET_AT(net_hints, operations, 32);
NET_AT(net_hints, algorithms, 36);
NET_AT(net_hints, protocols, 40);
NET_SIZE(net_device_handle, 32);
NET_AT(net_device_handle, version, 4);
NET_AT(net_device_handle, handle, 8);
NET_AT(net_device_handle, size, 16);
NET_AT(net_device_handle, needs_proxy_progress, 24);
