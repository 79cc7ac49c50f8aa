/* What neither reliable connections nor EFA need. These exist so that libfabric and the libraries
 * that it links can be loaded. No header is included, since one body serves many prototypes. */
#include <errno.h>
#include <stddef.h>

#define GIVES(type, value, name) \
    type name(void);             \
    type name(void)              \
    {                            \
        errno = EOPNOTSUPP;      \
        return value;            \
    }
#define GIVES_NULL(name) GIVES(void *, NULL, name)
#define GIVES_ERROR(name) GIVES(int, EOPNOTSUPP, name)

/* clang-format off */
GIVES_NULL(_verbs_init_and_alloc_context)
GIVES_ERROR(ibv_attach_mcast)
GIVES_ERROR(ibv_copy_ah_attr_from_kern)
GIVES_ERROR(ibv_copy_path_rec_from_kern)
GIVES_ERROR(ibv_copy_qp_attr_from_kern)
GIVES_ERROR(ibv_detach_mcast)
GIVES_ERROR(ibv_resize_cq)
GIVES_ERROR(ibv_cmd_alloc_pd)
GIVES_ERROR(ibv_cmd_create_ah)
GIVES_ERROR(ibv_cmd_create_cq_ex)
GIVES_ERROR(ibv_cmd_create_qp_ex)
GIVES_ERROR(ibv_cmd_dealloc_pd)
GIVES_ERROR(ibv_cmd_dereg_mr)
GIVES_ERROR(ibv_cmd_destroy_ah)
GIVES_ERROR(ibv_cmd_destroy_cq)
GIVES_ERROR(ibv_cmd_destroy_qp)
GIVES_ERROR(ibv_cmd_get_context)
GIVES_ERROR(ibv_cmd_modify_qp)
GIVES_ERROR(ibv_cmd_query_device_any)
GIVES_ERROR(ibv_cmd_query_port)
GIVES_ERROR(ibv_cmd_query_qp)
GIVES_ERROR(ibv_cmd_reg_dmabuf_mr)
GIVES_ERROR(ibv_cmd_reg_mr)
GIVES_ERROR(__verbs_log)
GIVES_ERROR(verbs_register_driver_34)
GIVES_ERROR(verbs_set_ops)
GIVES_ERROR(verbs_uninit_context)
