/* Since glibc 2.34 a program leaves its constructors to libc, and asks for a version of
 * __libc_start_main that knows it. This one hands them to the old version instead. */
typedef void constructor(int argc, char **argv, char **environment);
typedef int start_function(void *main, int argc, char **argv, constructor *init, void *fini,
                           void *loader_fini, void *stack_end);

start_function __libc_start_main, old_start_main;
extern constructor *__init_array_start[], *__init_array_end[];

__asm__(".symver old_start_main, __libc_start_main@" FIRST_VERSION);

static void construct(int argc, char **argv, char **environment)
{
    for (constructor **each = __init_array_start; each != __init_array_end; each++)
        (*each)(argc, argv, environment);
}

int __libc_start_main(void *main, int argc, char **argv, constructor *init, void *fini,
                      void *loader_fini, void *stack_end)
{
    (void)init;
    return old_start_main(main, argc, argv, construct, fini, loader_fini, stack_end);
}
