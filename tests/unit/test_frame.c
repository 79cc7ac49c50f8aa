#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/frame.h"
#include "proto/local.pb-c.h"
#include "tests/unit/unit.h"

static int sockets[2];
static struct frame_reader reader;
static struct frame_writer writer;

static int set_up(void **state)
{
    (void)state;
    reader = (struct frame_reader){.type = &ferry__ping__descriptor, .max_length = 4 * MIB};
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets);
}

static int tear_down(void **state)
{
    (void)state;
    frame_reader_clear(&reader);
    frame_writer_clear(&writer);
    close(sockets[0]);
    close(sockets[1]);
    return 0;
}

static bool queue(const char *text, const int *fds, unsigned fd_count)
{
    Ferry__Ping ping = FERRY__PING__INIT;
    ping.address = (char *)text;
    return frame_queue(&writer, &ping.base, fds, fd_count);
}

static void expect(const char *text, unsigned fd_count)
{
    enum frame_status status;
    do
        assert_true(frame_flush(&writer, sockets[0]));
    while ((status = frame_read(&reader, sockets[1])) == FRAME_AGAIN && writer.queued_bytes);
    assert_int_equal(status, FRAME_READY);
    assert_string_equal(((Ferry__Ping *)reader.frame.message)->address, text);
    assert_int_equal(reader.frame.fd_count, fd_count);
}

static enum frame_status feed(const char *bytes, size_t size)
{
    assert_int_equal(write(sockets[0], bytes, size), size);
    return frame_read(&reader, sockets[1]);
}

TEST(a_frame_may_come_a_byte_at_a_time)
{
    static const char bytes[] = {4, 0, 0, 0, 0x0a, 2, 'h', 'i'};
    for (size_t i = 0; i < sizeof bytes; i++)
        assert_int_equal(feed(&bytes[i], 1), i + 1 < sizeof bytes ? FRAME_AGAIN : FRAME_READY);
    assert_string_equal(((Ferry__Ping *)reader.frame.message)->address, "hi");
}

TEST(descriptors_stay_with_their_own_frame)
{
    static char large[MIB];
    int fds[FRAME_MAX_FDS] = {0};
    for (unsigned i = 0; i < FRAME_MAX_FDS; i++)
        fds[i] = STDERR_FILENO;
    memset(large, 'x', sizeof large - 1);
    assert_true(queue("", NULL, 0) && queue(large, fds, 2) && queue("none", NULL, 0) &&
                queue("most", fds, FRAME_MAX_FDS));
    expect("", 0);
    expect(large, 2);
    expect("none", 0);
    expect("most", FRAME_MAX_FDS);
    assert_int_equal(frame_read(&reader, sockets[1]), FRAME_AGAIN);
}

TEST(descriptors_are_closed_unless_they_are_taken)
{
    int ends[2];
    char byte;
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    assert_true(queue("two", (int[]){ends[1], ends[1]}, 2) && queue("unsent", NULL, 0));
    expect("two", 2);
    assert_true(queue("dropped", &ends[1], 1));
    close(ends[1]);
    int taken = frame_take_fd(&reader.frame, 1);
    assert_int_equal(fcntl(taken, F_GETFD), FD_CLOEXEC);
    assert_int_equal(frame_take_fd(&reader.frame, 1), -1);
    assert_int_equal(frame_take_fd(&reader.frame, 2), -1);
    frame_reader_clear(&reader);
    frame_writer_clear(&writer);
    assert_int_equal(read(ends[0], &byte, 1), -1);
    close(taken);
    assert_int_equal(read(ends[0], &byte, 1), 0);
    close(ends[0]);
}

TEST(what_cannot_be_sent_is_not_queued)
{
    assert_false(queue("", (int[FRAME_MAX_FDS + 1]){0}, FRAME_MAX_FDS + 1));
    assert_int_equal(errno, EMSGSIZE);
    assert_false(queue("", (int[]){STDERR_FILENO, -1}, 2));
    assert_int_equal(writer.queued_bytes, 0);
}

TEST(a_length_over_the_limit_is_garbage)
{
    assert_int_equal(feed("\1\0\x40\0", 4), FRAME_GARBAGE);
}

TEST(a_body_that_is_no_message_is_garbage)
{
    assert_int_equal(feed("\2\0\0\0\x0a\x7f", 6), FRAME_GARBAGE);
}

TEST(a_peer_that_hangs_up_is_noticed_and_raises_no_signal)
{
    assert_int_equal(feed("\4\0\0\0\x0a", 5), FRAME_AGAIN);
    shutdown(sockets[0], SHUT_RDWR);
    assert_int_equal(frame_read(&reader, sockets[1]), FRAME_CLOSED);
    assert_true(queue("late", NULL, 0));
    assert_false(frame_flush(&writer, sockets[1]));
}

TEST(a_socket_can_be_reached_by_a_path_of_any_length)
{
    char directory[512] = "/tmp/ferry-test-XXXXXX";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    assert_non_null(mkdtemp(directory));
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", directory);
    size_t length = strlen(directory);
    memset(directory + length, '/', 300);
    assert_int_equal(frame_connect(directory, "socket"), -ENOENT);

    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(frame_connect(directory, "socket"), -ECONNREFUSED);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(close(frame_connect(directory, "socket")), 0);
    close(listener);
    unlink(address.sun_path);
    rmdir(directory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_frame_may_come_a_byte_at_a_time, set_up, tear_down),
        cmocka_unit_test_setup_teardown(descriptors_stay_with_their_own_frame, set_up, tear_down),
        cmocka_unit_test_setup_teardown(descriptors_are_closed_unless_they_are_taken, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(what_cannot_be_sent_is_not_queued, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_length_over_the_limit_is_garbage, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_body_that_is_no_message_is_garbage, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_peer_that_hangs_up_is_noticed_and_raises_no_signal,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_socket_can_be_reached_by_a_path_of_any_length, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests_name("frame", tests, NULL, NULL);
}
