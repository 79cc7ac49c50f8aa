#include "tests/fabric/fake_efa.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_ext.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>

#include "tests/fabric/node.h"

/* NOLINTBEGIN(misc-unused-parameters): these follow the library's declarations. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum {
    MR_MODE = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
    NAME_SIZE = 32,
};

struct fake_ep {
    struct fid_ep ep;
    uint16_t number;
    bool has_eq, ordered;
};

struct fake_efa efa;

static int close_object(struct fid *fid)
{
    efa.others--;
    if (fid->fclass == FI_CLASS_EP) {
        efa.endpoints--;
        efa.ordered_endpoints -= ((struct fake_ep *)fid)->ordered;
    }
    free(fid);
    return 0;
}

static int bind_object(struct fid *fid, struct fid *other, uint64_t flags)
{
    ((struct fake_ep *)fid)->has_eq |= other->fclass == FI_CLASS_EQ;
    return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    /* Without one, the provider's own errors abort the process. */
    assert_true(((struct fake_ep *)fid)->has_eq);
    return efa.endpoints > efa.queue_pair_limit ? -FI_ENOMEM : 0;
}

static void *make(size_t size, size_t class)
{
    static struct fi_ops fid_ops = {.close = close_object, .bind = bind_object, .control = control};
    struct fid *fid = alloc_zeroed(1, size);
    *fid = (struct fid){.fclass = class, .ops = &fid_ops};
    efa.others++;
    return fid;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 18)
    if (name == FI_OPT_EFA_EMULATED_WRITE && efa.version >= FI_VERSION(1, 18)) {
        *(bool *)value = !efa.has_native_writes;
        return 0;
    }
#endif
    return -FI_ENOPROTOOPT;
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t size)
{
#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 18)
    if (name == FI_OPT_CUDA_API_PERMITTED && efa.version >= FI_VERSION(1, 18))
        return *(const bool *)value ? -FI_EINVAL : 0;
    if (name == FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES && efa.has_ordered_writes) {
        efa.ordered_endpoints += ((struct fake_ep *)fid)->ordered = *(const bool *)value;
        return 0;
    }
#endif
    return -FI_EOPNOTSUPP;
}

/* A GID, a queue pair's number and its key. */
static int get_name(fid_t fid, void *name, size_t *size)
{
    uint8_t bytes[NAME_SIZE] = {0xfe, 0x80, [15] = 1};
    memcpy(bytes + 16, &((struct fake_ep *)fid)->number, sizeof(uint16_t));
    memcpy(name, bytes, *size = sizeof bytes);
    return 0;
}

static ssize_t receive(struct fid_ep *ep, void *buffer, size_t length, void *descriptor,
                       fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
    assert_non_null(descriptor);
    return 0;
}

static ssize_t write_message(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    efa.posted = (typeof(efa.posted)){message->context,
                                      *message->desc,
                                      (uintptr_t)message->msg_iov->iov_base,
                                      message->rma_iov->addr,
                                      message->rma_iov->key,
                                      message->data,
                                      flags};
    return 0;
}

static ssize_t read_remote(struct fid_ep *ep, void *buffer, size_t length, void *descriptor,
                           fi_addr_t source, uint64_t address, uint64_t key, void *context)
{
    efa.posted =
        (typeof(efa.posted)){context, descriptor, (uintptr_t)buffer, address, key, 0, FI_READ};
    return 0;
}

static int open_ep(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                   void *context)
{
    static struct fi_ops_ep options_ops = {.getopt = get_option, .setopt = set_option};
    static struct fi_ops_cm cm = {.getname = get_name};
    static struct fi_ops_tagged tagged = {.recv = receive};
    static struct fi_ops_rma rma = {.writemsg = write_message, .read = read_remote};
    static uint16_t last_number;
    struct fake_ep *made = make(sizeof *made, FI_CLASS_EP);
    made->ep = (struct fid_ep){made->ep.fid, &options_ops, &cm, .tagged = &tagged, .rma = &rma};
    made->number = ++last_number;
    efa.endpoints++;
    *ep = &made->ep;
    return 0;
}

static int insert(struct fid_av *av, const void *names, size_t count, fi_addr_t *addresses,
                  uint64_t flags, void *context)
{
    *addresses = 0;
    return 1;
}

static int remove_addresses(struct fid_av *av, fi_addr_t *addresses, size_t count, uint64_t flags)
{
    return 0;
}

static int open_av(struct fid_domain *domain, struct fi_av_attr *attributes, struct fid_av **av,
                   void *context)
{
    static struct fi_ops_av av_ops = {.insert = insert, .remove = remove_addresses};
    *av = make(sizeof **av, FI_CLASS_AV);
    (*av)->ops = &av_ops;
    return 0;
}

static ssize_t read_cq(struct fid_cq *cq, void *entries, size_t count)
{
    return efa.cq_error.err ? -FI_EAVAIL : -FI_EAGAIN;
}

static ssize_t read_cq_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
    *entry = efa.cq_error;
    efa.cq_error.err = 0;
    return entry->err ? 1 : -FI_EAGAIN;
}

static int open_cq(struct fid_domain *domain, struct fi_cq_attr *attributes, struct fid_cq **cq,
                   void *context)
{
    static struct fi_ops_cq cq_ops = {.read = read_cq, .readerr = read_cq_error};
    if (attributes->wait_obj != FI_WAIT_NONE)
        return -FI_ENOSYS;
    *cq = make(sizeof **cq, FI_CLASS_CQ);
    (*cq)->ops = &cq_ops;
    return 0;
}

static ssize_t read_eq_error(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags)
{
    *entry = efa.eq_error;
    efa.eq_error.err = 0;
    return entry->err ? (ssize_t)sizeof *entry : -FI_EAGAIN;
}

static int open_eq(struct fid_fabric *fabric, struct fi_eq_attr *attributes, struct fid_eq **eq,
                   void *context)
{
    static struct fi_ops_eq eq_ops = {.readerr = read_eq_error};
    *eq = make(sizeof **eq, FI_CLASS_EQ);
    (*eq)->ops = &eq_ops;
    return 0;
}

static int register_range(struct fid *domain, const void *buffer, size_t length, uint64_t access,
                          uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                          void *context)
{
    if (efa.registration_error)
        return -efa.registration_error;
    *mr = make(sizeof **mr, FI_CLASS_MR);
    (*mr)->mem_desc = *mr;
    (*mr)->key = 0x222;
    return 0;
}

static int register_attributes(struct fid *domain, const struct fi_mr_attr *attributes,
                               uint64_t flags, struct fid_mr **mr)
{
    efa.registered = (typeof(efa.registered)){.flags = flags,
                                              .address = (uintptr_t)attributes->mr_iov->iov_base,
                                              .length = attributes->mr_iov->iov_len,
                                              .iface = attributes->iface,
                                              .cuda_device = attributes->device.cuda};
#ifdef FI_MR_DMABUF
    if (flags & FI_MR_DMABUF) {
        efa.registered.fd = attributes->dmabuf->fd;
        efa.registered.offset = attributes->dmabuf->offset;
        efa.registered.length = attributes->dmabuf->len;
        efa.registered.address = (uintptr_t)attributes->dmabuf->base_addr + efa.registered.offset;
    }
#endif
    return register_range(domain, NULL, 0, 0, 0, 0, 0, mr, NULL);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    static struct fi_ops_domain domain_ops = {
        .av_open = open_av, .cq_open = open_cq, .endpoint = open_ep};
    static struct fi_ops_mr mr_ops = {.reg = register_range, .regattr = register_attributes};
    assert_string_equal(info->domain_attr->name, "rdmap0s6-rdm");
    *domain = make(sizeof **domain, FI_CLASS_DOMAIN);
    (*domain)->ops = &domain_ops;
    (*domain)->mr = &mr_ops;
    return 0;
}

static int open_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context)
{
    static struct fi_ops_fabric fabric_ops = {.domain = open_domain, .eq_open = open_eq};
    assert_string_equal(attributes->name, "efa");
    *fabric = make(sizeof **fabric, FI_CLASS_FABRIC);
    (*fabric)->ops = &fabric_ops;
    return 0;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **offers)
{
    static const char *const names[][2] = {
        {"efa-direct", "rdmap0s6-rdm"}, {"efa", "rdmap0s60-rdm"}, {"efa", "rdmap0s6-rdm"}};
    int needed = MR_MODE | (hints->caps & FI_HMEM ? FI_MR_HMEM : 0);
    if (strcmp(hints->fabric_attr->prov_name, "efa") != 0 || version > efa.version ||
        (hints->domain_attr->mr_mode & needed) != needed || hints->domain_attr->cq_data_size > 4 ||
        (hints->caps & FI_HMEM && !efa.has_cuda))
        return -FI_ENODATA;
    for (size_t i = 0; i < COUNT_OF(names); i++, offers = &(*offers)->next) {
        *offers = libfabric.dupinfo(hints);
        (*offers)->fabric_attr->name = strdup(names[i][0]);
        (*offers)->fabric_attr->api_version = version;
        (*offers)->domain_attr->name = strdup(names[i][1]);
        (*offers)->ep_attr->max_msg_size = SIZE_MAX;
        (*offers)->addr_format = FI_ADDR_EFA;
    }
    return 0;
}

static uint32_t get_version(void)
{
    return efa.version;
}

void fake_efa_reset(void)
{
    assert_true(ofi_library_load(&why));
    libfabric.version = get_version;
    libfabric.getinfo = get_info;
    libfabric.fabric = open_fabric;
    efa = (struct fake_efa){.version = FI_VERSION(2, 6), .queue_pair_limit = 256};
    fake_port("rdmap0s6", 1, "Unknown", "100 Gb/sec (4X EDR)");
    fake_file("0x1d0f", "class/infiniband/rdmap0s6/device/vendor");
    node_add_uverbs("rdmap0s6", 0);
}
/* NOLINTEND(misc-unused-parameters) */
