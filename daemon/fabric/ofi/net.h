/* Remedies for libfabric 1.17, whose TCP provider is called "net". */
#pragma once

#include <rdma/fi_domain.h>

/* The provider loses an fi_info for each endpoint and each accepted connection. These make it lose
 * a fifth as much. Any thread may adopt a domain, once its fabric has been adopted. */
void net_adopt_fabric(struct fid_fabric *fabric);
void net_adopt_domain(struct fid_domain *domain);
