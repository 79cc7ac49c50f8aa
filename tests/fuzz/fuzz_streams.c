/* Any bytes on a data stream of the TCP fabric, cut anywhere, while another job's must go on. */
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/fabric/tcp/tcp.h"
#include "tests/fuzz/input.h"

enum {
    MEMORY_SIZE = 4096,
    BYSTANDERS_IMMEDIATE = 77,
};

struct tenant {
    struct fabric_domain *domain;
    struct fabric_endpoint *endpoint;
    uint8_t *memory;
    struct fabric_mr *mr;
    struct fabric_link *link;
    struct stream_address address;
    /* The peer's end of its stream. */
    int socket;
    bool broken;
};

static struct fabric *fabric;
static const struct fabric_ops *ops;
static struct fabric_queue *queue;
static struct socket_address port = {{{KNOWN_IP}}, 0};
static int listener;
static unsigned landings;

static void prepare(void)
{
    struct sockaddr_storage system;
    struct error why;
    socklen_t size = socket_address_to_system(&port, &system);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    /* Its sockets are reset, or they would use up the ports. */
    setsockopt(listener, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    REQUIRE(bind(listener, (struct sockaddr *)&system, size) == 0 && listen(listener, 8) == 0 &&
            getsockname(listener, (struct sockaddr *)&system, &size) == 0);
    socket_address_from_system((struct sockaddr *)&system, &port);
    log_set_level(LOG_ERR);
    fabric = tcp_open(&(struct nic_info){.name = "lo", .subnet.address = port.ip});
    tcp_advertise(fabric, &port);
    ops = fabric->ops;
    REQUIRE((queue = ops->queue_open(fabric, &why)));
}

/* Arming makes the next poll ask epoll. */
static void turn(void)
{
    struct fabric_event events[4];
    for (unsigned count = 1, polls = 0; count || polls < 2; polls++) {
        ops->submit(queue);
        ops->arm(queue);
        count = ops->poll(queue, events, 4);
        for (unsigned i = 0; i < count; i++) {
            uint8_t copy[FABRIC_LONG_PACKET_MAX];
            if (events[i].kind == FABRIC_PACKET)
                memcpy(copy, events[i].packet, events[i].length);
            else if (events[i].kind == FABRIC_BROKEN)
                ((struct tenant *)events[i].context)->broken = *events[i].error;
            landings += events[i].kind == FABRIC_REMOTE_WRITE;
        }
    }
}

static void move_in(struct tenant *tenant, uint64_t key, enum fabric_role role)
{
    struct error why;
    struct fabric_address address;
    *tenant = (struct tenant){.memory = calloc(1, MEMORY_SIZE)};
    struct fabric_memory memory = {
        .address = tenant->memory, .length = MEMORY_SIZE, .proposed_key = key};
    tenant->domain = ops->domain_open(fabric, "a tenant", &why);
    tenant->endpoint = ops->endpoint_open(queue, tenant->domain, &why);
    tenant->mr = ops->mr_open(tenant->domain, queue, &memory, &why);
    tenant->link = ops->link_open(tenant->endpoint,
                                  &(struct fabric_link_options){.role = role, .context = tenant},
                                  &address, &why);
    memcpy(&tenant->address, address.bytes, sizeof tenant->address);
}

static void be_dialled(struct tenant *tenant, enum stream_frame_type type)
{
    int sockets[2];
    struct stream_frame hello = {STREAM_MARK + type, .link = tenant->address.link,
                                 .secret = tenant->address.secret, .queue = tenant->address.queue};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) == 0);
    REQUIRE(tcp_admit(fabric, sockets[0], &hello));
    tenant->socket = sockets[1];
}

static void dial(struct tenant *tenant)
{
    struct error why;
    struct stream_address peer = tenant->address;
    struct fabric_address address = {.length = sizeof peer};
    peer.role = !peer.role;
    memcpy(address.bytes, &peer, sizeof peer);
    REQUIRE(ops->link_connect(tenant->link, &address, &why));
    REQUIRE((tenant->socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0);
}

static void close_link(struct tenant *tenant)
{
    if (tenant->link)
        ops->link_close(tenant->link, true);
    tenant->link = NULL;
    memset(tenant->memory, 0, MEMORY_SIZE);
}

static void require_blank(const struct tenant *tenant)
{
    REQUIRE(!*tenant->memory && memcmp(tenant->memory, tenant->memory + 1, MEMORY_SIZE - 1) == 0);
}

static void move_out(struct tenant *tenant)
{
    close(tenant->socket);
    close_link(tenant);
    turn();
    require_blank(tenant);
    ops->mr_close(tenant->mr);
    ops->endpoint_close(tenant->endpoint);
    ops->domain_close(tenant->domain);
    free(tenant->memory);
}

/* Mostly a frame that names the tenant's link, so that it gets past the first checks. */
static size_t make_bytes(uint8_t *out, const struct tenant *tenant, struct input *input)
{
    unsigned choice = input_byte(input);
    if (choice % 16 > STREAM_REFUSAL) {
        size_t size = input_byte(input);
        input_fill(input, out, size);
        return size;
    }
    struct stream_frame frame = {STREAM_MARK + choice % 16, .link = tenant->address.link};
    frame.length = choice & 16 ? (uint32_t)input_number(input) : 0;
    frame.link += choice >> 5 == 7;
    frame.key = choice >> 5 == 6 ? tenant->address.secret : 1U + input_byte(input) % 3U;
    frame.offset = input_number(input) - 1;
    size_t body = frame.length <= FABRIC_PACKET_MAX && input_byte(input) < 224 ? frame.length : 0;
    memcpy(out, &frame, sizeof frame);
    memset(out + sizeof frame, 0xab, body);
    return sizeof frame + body;
}

static void require_service(struct tenant *bystander)
{
    const struct stream_frame frames[] = {
        {STREAM_MARK + STREAM_WRITE, sizeof *frames, bystander->address.link, .key = 2},
        {.link = BYSTANDERS_IMMEDIATE},
        {STREAM_MARK + STREAM_COMMIT, .immediate = BYSTANDERS_IMMEDIATE},
    };
    unsigned before = landings;
    require_blank(bystander);
    REQUIRE(send(bystander->socket, frames, sizeof frames, MSG_NOSIGNAL) == sizeof frames);
    turn();
    REQUIRE(!bystander->broken && landings > before);
    REQUIRE(memcmp(bystander->memory, &frames[1], sizeof *frames) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input input = {bytes, size};
    struct tenant tenant, bystander;
    uint8_t out[sizeof(struct stream_frame) + FABRIC_PACKET_MAX];
    if (!fabric)
        prepare();
    unsigned setup = input_byte(&input);
    move_in(&bystander, 2, FABRIC_TARGET);
    be_dialled(&bystander, STREAM_HELLO_BULK);
    move_in(&tenant, 1, setup & 4 ? FABRIC_WRITER : FABRIC_TARGET);
    if (setup % 4 == 3)
        dial(&tenant);
    else
        be_dialled(&tenant, setup % 2 ? STREAM_HELLO_BULK : STREAM_HELLO_EXPRESS);
    turn();

    while (input.left) {
        size_t length = make_bytes(out, &tenant, &input);
        unsigned choice = input_byte(&input);
        size_t cut = choice % 4 ? 0 : input_number(&input) % (length + 1);
        send(tenant.socket, out, cut, MSG_NOSIGNAL);
        if (choice % 4 < 2)
            turn();
        if (choice >= 248)
            close_link(&tenant);
        send(tenant.socket, out + cut, length - cut, MSG_NOSIGNAL);
    }
    turn();
    if (!tenant.link)
        require_blank(&tenant);
    require_service(&bystander);
    move_out(&tenant);
    move_out(&bystander);
    return 0;
}
