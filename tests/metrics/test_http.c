#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "daemon/server/metrics_http.h"

#include <cmocka.h>

#define SCRAPE "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n"

enum {
    BIG = 8 << 20
};

static uv_loop_t loop;
static struct socket_address address;
static struct metrics_http *server;
static size_t body_size;
static char answer[BIG + 1000];

static char *render(void *context)
{
    size_t size = *(size_t *)context;
    return size ? memset(alloc_zeroed(size + 1, 1), 'm', size) : NULL;
}

static bool is_alive(void *context)
{
    return *(size_t *)context;
}

static int start(void **state)
{
    (void)state;
    /* Bound but not listening, this keeps a free port until the server has it. */
    struct sockaddr_storage system;
    socket_address_parse("127.0.0.1:0", &address);
    socklen_t size = socket_address_to_system(&address, &system);
    int keeper = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(setsockopt(keeper, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    assert_int_equal(bind(keeper, (struct sockaddr *)&system, size), 0);
    assert_int_equal(getsockname(keeper, (struct sockaddr *)&system, &size), 0);
    socket_address_from_system((struct sockaddr *)&system, &address);

    struct error why;
    uv_loop_init(&loop);
    body_size = 3;
    server = metrics_http_start(&loop, &address, render, is_alive, &body_size, &why);
    close(keeper);
    return !server;
}

static void assert_closing(uv_handle_t *handle, void *unused)
{
    (void)unused;
    assert_true(uv_is_closing(handle));
}

static int stop(void **state)
{
    (void)state;
    metrics_http_stop(server);
    uv_walk(&loop, assert_closing, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    return uv_loop_close(&loop);
}

static int ask(const char *request)
{
    struct sockaddr_storage system;
    socklen_t size = socket_address_to_system(&address, &system);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&system, size), 0);
    assert_int_equal(send(fd, request, strlen(request), 0), strlen(request));
    return fd;
}

static void run_a_moment(void)
{
    uv_run(&loop, UV_RUN_NOWAIT);
    usleep(1000);
}

/* All that the server says until it hangs up. */
static const char *answer_on(int fd)
{
    size_t length = 0;
    for (unsigned waits = 0; waits < 6 * METRICS_HTTP_LIFETIME_MS;) {
        ssize_t got = recv(fd, answer + length, sizeof answer - 1 - length, MSG_DONTWAIT);
        if (got > 0) {
            length += (size_t)got;
        } else if (got == 0 || errno != EAGAIN) {
            close(fd);
            answer[length] = '\0';
            return answer;
        } else {
            run_a_moment();
            waits++;
        }
    }
    fail_msg("the server never hung up");
    return "";
}

static void assert_answer(const char *request, const char *part)
{
    if (!strstr(answer_on(ask(request)), part))
        fail_msg("\"%s\" is not in: %.300s", part, answer);
}

static void answers_by_path_and_method(void **state)
{
    (void)state;
    assert_answer(SCRAPE, "Content-Type: text/plain; version=0.0.4");
    assert_answer("GET /metrics?x=1 HTTP/1.0\r\n\r\n", "\r\n\r\nmmm");
    assert_answer("GET / HTTP/1.0\r\n\r\n", " 404 ");
    assert_answer("POST /metrics HTTP/1.0\r\nContent-Length: 0\r\n\r\n", " 405 ");
    assert_null(strstr(answer_on(ask("\x16\x03\x01\r\n\r\n")), "mmm"));
    assert_answer("GET /livez HTTP/1.0\r\n\r\n", " 200 ");
    body_size = 0;
    assert_answer("GET /livez HTTP/1.0\r\n\r\n", " 503 ");
    assert_answer(SCRAPE, " 500 ");
}

static void a_long_answer_arrives_whole(void **state)
{
    (void)state;
    body_size = BIG;
    assert_int_equal(strlen(strstr(answer_on(ask(SCRAPE)), "\r\n\r\n") + 4), BIG);
}

static void sets_no_timer_when_idle(void **state)
{
    (void)state;
    assert_answer(SCRAPE, " 200 ");
    for (int i = 0; i < 1000 && uv_backend_timeout(&loop) != -1; i++)
        run_a_moment();
    assert_int_equal(uv_backend_timeout(&loop), -1);
}

static void stalled_callers_are_turned_out(void **state)
{
    (void)state;
    int stalled[METRICS_HTTP_CONNECTIONS_MAX];
    for (size_t i = 0; i < COUNT_OF(stalled); i++)
        stalled[i] = ask(i % 2 ? "" : "GET /metr");
    assert_answer(SCRAPE, " 200 ");
    /* The scrape got in only because a place had come free. */
    assert_int_equal(recv(stalled[0], answer, 1, MSG_DONTWAIT), 0);
    for (size_t i = 0; i < COUNT_OF(stalled); i++)
        assert_string_equal(answer_on(stalled[i]), "");
}

static void a_taken_port_is_named_and_stopping_frees_it(void **state)
{
    (void)state;
    struct error why;
    assert_null(metrics_http_start(&loop, &address, render, is_alive, &body_size, &why));
    assert_non_null(strstr(why.text, "Address already in use; change metrics.listen"));

    int caller = ask("GET");
    run_a_moment();
    metrics_http_stop(server);
    server = metrics_http_start(&loop, &address, render, is_alive, &body_size, &why);
    assert_non_null(server);
    assert_string_equal(answer_on(caller), "");
    assert_answer(SCRAPE, " 200 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(answers_by_path_and_method, start, stop),
        cmocka_unit_test_setup_teardown(a_long_answer_arrives_whole, start, stop),
        cmocka_unit_test_setup_teardown(sets_no_timer_when_idle, start, stop),
        cmocka_unit_test_setup_teardown(stalled_callers_are_turned_out, start, stop),
        cmocka_unit_test_setup_teardown(a_taken_port_is_named_and_stopping_frees_it, start, stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
