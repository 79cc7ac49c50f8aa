#include "daemon/engine/pieces.h"

void tenant_stock_pieces(struct tenant *tenant, uint64_t staging_bytes)
{
    uint64_t each = staging_bytes / STAGING_PIECE / 2;
    uint64_t bits = each >= 64 ? UINT64_MAX : (UINT64_C(1) << each) - 1;
    tenant->free_pieces[PIECE_FOR_SEND] = bits;
    tenant->free_pieces[PIECE_FOR_RECEIVE] = bits;
}

int piece_take(struct tenant *tenant, enum piece_use use)
{
    /* The lowest, since it is the likeliest to be in a cache. */
    uint64_t bits = tenant->free_pieces[use];
    while (bits &&
           !atomic_compare_exchange_weak(&tenant->free_pieces[use], &bits, bits & (bits - 1))) {
    }
    return bits ? __builtin_ctzll(bits) * 2 + (int)use : -1;
}

void piece_give_back(struct tenant *tenant, unsigned piece)
{
    tenant->free_pieces[piece % 2] |= UINT64_C(1) << (piece / 2);
}
