/* Raw bytes and fds, in any pieces, into the frame reader and each message parser. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/frame.h"
#include "proto/local.pb-c.h"
#include "proto/peer.pb-c.h"
#include "tests/fuzz/input.h"

static int lowest_free_fd(void)
{
    int fd = dup(STDERR_FILENO);
    close(fd);
    return fd;
}

static void send_piece(int socket, struct input *input)
{
    uint8_t bytes[4 + UINT8_MAX] = {0}, choice = input_byte(input), size = input_byte(input);
    /* Half the pieces are whole frames, since a right length is hard to come by. */
    size_t prefix = choice % 2 ? 0 : 4;
    bytes[0] = size;
    input_fill(input, bytes + prefix, size);

    struct iovec part = {bytes, prefix + size};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    union {
        struct cmsghdr header;
        int words[CMSG_SPACE(FRAME_MAX_FDS * sizeof(int)) / sizeof(int)];
    } space;
    if (choice >= 224) {
        size_t count = choice >= 250 ? FRAME_MAX_FDS : 1;
        for (size_t i = 0; i < sizeof space / sizeof(int); i++)
            space.words[i] = STDERR_FILENO;
        space.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        header.msg_control = &space;
        header.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    REQUIRE(sendmsg(socket, &header, 0) == (ssize_t)part.iov_len);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    const ProtobufCMessageDescriptor *const types[] = {
        &ferry__request__descriptor, &ferry__reply__descriptor, &ferry__peer_message__descriptor};
    struct input input = {bytes, size};
    struct frame_reader reader = {.type = types[input_byte(&input) % 3],
                                  .max_length = FRAME_MAX_REQUEST};
    int pair[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    int free_before = lowest_free_fd();

    enum frame_status status = FRAME_AGAIN;
    while (input.left && status == FRAME_AGAIN) {
        send_piece(pair[0], &input);
        while ((status = frame_read(&reader, pair[1])) == FRAME_READY)
            REQUIRE(protobuf_c_message_check(reader.frame.message));
        REQUIRE(status != FRAME_CLOSED && reader.frame.fd_count <= FRAME_MAX_FDS);
    }
    frame_reader_clear(&reader);
    REQUIRE(lowest_free_fd() == free_before);
    close(pair[0]);
    close(pair[1]);
    return 0;
}
