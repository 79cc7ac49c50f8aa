/* NCCL's LL and LL128 protocols read a buffer while it is being written. A path declares the most
 * demanding protocol that it keeps correct, and a job the most demanding that it may use.
 * The numbers travel between processes. */
#pragma once

enum write_order {
    ORDER_SIMPLE = 0,
    ORDER_LL = 1,
    ORDER_LL128 = 2,
};

static inline const char *write_order_name(enum write_order order)
{
    return order == ORDER_SIMPLE ? "Simple" : order == ORDER_LL ? "LL" : "LL128";
}
