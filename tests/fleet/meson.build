executable('old-kernel', 'old_kernel.c')
