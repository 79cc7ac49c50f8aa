#include "daemon/engine/pieces.h"

#include "daemon/base/cache.h"

/* Even pieces are for sends, and odd ones for receives. */
enum piece_use {
    PIECE_FOR_SEND,
    PIECE_FOR_RECEIVE,
};

void tenant_stock_pieces(struct tenant *tenant, uint64_t staging_bytes)
{
    uint64_t each = staging_bytes / STAGING_PIECE / 2;
    each = each < PIECES_FOR_EACH_USE ? each : PIECES_FOR_EACH_USE;
    uint64_t bits = each == 64 ? UINT64_MAX : (UINT64_C(1) << each) - 1;
    tenant->pieces.kept_for_grants = (unsigned)(each + 1) / 2;
    tenant->pieces.free[PIECE_FOR_SEND] = bits;
    tenant->pieces.free[PIECE_FOR_RECEIVE] = bits;
}

/* Takes the first free piece from `from` on, or else the lowest, unless only `kept` are free. */
static int take(struct pieces *pieces, enum piece_use use, unsigned from, unsigned kept)
{
    uint64_t bits = pieces->free[use];
    while ((unsigned)__builtin_popcountll(bits) > kept) {
        uint64_t later = bits >> from << from;
        int place = __builtin_ctzll(later ? later : bits);
        if (atomic_compare_exchange_weak(&pieces->free[use], &bits, bits ^ UINT64_C(1) << place))
            return place * 2 + (int)use;
    }
    return -1;
}

/* In rotation: a GPU that overwrites what is still in a core's cache slows all the workers. */
static int take_for_send(struct pieces *pieces, unsigned kept)
{
    int piece = take(pieces, PIECE_FOR_SEND, SHARED_GET(pieces->next_for_send), kept);
    if (piece >= 0)
        SHARED_SET(pieces->next_for_send, ((unsigned)piece / 2 + 1) % PIECES_FOR_EACH_USE);
    return piece;
}

int piece_take_for_send(struct tenant *tenant)
{
    return take_for_send(&tenant->pieces, 0);
}

int piece_take_ahead(struct tenant *tenant)
{
    return take_for_send(&tenant->pieces, tenant->pieces.kept_for_grants);
}

int piece_take_for_receive(struct tenant *tenant, uint32_t length)
{
    /* The lowest, since it is the likeliest to be in the shared cache. */
    int piece = take(&tenant->pieces, PIECE_FOR_RECEIVE, 0, 0);
    if (piece >= 0)
        SHARED_SET(tenant->pieces.granted[piece / 2], length);
    return piece;
}

void piece_give_back(struct tenant *tenant, unsigned piece)
{
    tenant->pieces.free[piece % 2] |= UINT64_C(1) << (piece / 2);
}

uint8_t *piece_memory(const struct lodger *lodger, unsigned piece)
{
    const struct view *staging = map_get(&lodger->views, STAGING_REGION_ID);
    return staging ? staging->region->host + piece_offset(piece) : NULL;
}

void piece_demote(const struct worker *worker, const struct tenant *tenant, unsigned piece)
{
    if (piece % 2 != PIECE_FOR_RECEIVE || piece / 2 >= PIECES_FOR_EACH_USE)
        return;
    uint32_t length = SHARED_GET(tenant->pieces.granted[piece / 2]);
    const uint8_t *memory = length ? piece_memory(lodger_of(worker, tenant), piece) : NULL;
    if (memory)
        cache_demote(memory, length);
}
