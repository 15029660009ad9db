/* The floor under a server's CPU: its epoll_wait, read and write calls, and next to nothing else.
 *
 * It serves aecast-benchmark on one channel, and is no use as a server. It parses no publishes: all have one length,
 * which it is told. And since "PUBLISH" and "message" are equally long, a request becomes a delivery where it lies.
 * A turn reads once from each ready client, writes once to each subscriber, and then answers each publisher.
 *
 * Usage: floor --port PORT --bind ADDRESS --frame-bytes BYTES
 */

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define MAX_CLIENTS 128
#define MAX_FRAME_BYTES 4096
/* More than the whole batch of a publisher, so that one read always empties the socket. */
#define READ_BYTES (128 << 10)
#define REPLY ":1\r\n"
#define REPLY_BYTES 4
/* Where the command's name begins, as in "*3\r\n$7\r\nPUBLISH". */
#define NAME_AT 8

struct client {
    /* The beginning of a publish whose end has not come yet. */
    char tail[MAX_FRAME_BYTES];
    size_t tail_bytes;
    size_t replies_owed;
};

/* Indexed by descriptor. */
static struct client clients[MAX_CLIENTS];
static int subscribers[MAX_CLIENTS];
static int subscriber_count;
static size_t frame_bytes;
/* The messages of this turn, end to end. */
static char messages[MAX_CLIENTS * (READ_BYTES + MAX_FRAME_BYTES)];
static size_t message_bytes;
static char replies[READ_BYTES];

/* The sockets block, so nothing is left over. The load is always ready to read. */
static void write_all(int socket, const char *bytes, size_t length) {
    if (write(socket, bytes, length) != (ssize_t)length) err(1, "write");
}

/* What comes before and after the measurement, one command at a time. */
static void answer_other_command(int socket, const char *request) {
    const char *answer = "-ERR unknown command\r\n";
    if (strstr(request, "PING")) {
        answer = "+PONG\r\n";
    } else if (strstr(request, "SUBSCRIBE")) {
        subscribers[subscriber_count++] = socket;
        answer = "*3\r\n$9\r\nsubscribe\r\n$11\r\napp.0.event\r\n:1\r\n";
    }
    write_all(socket, answer, strlen(answer));
}

static void read_from(int socket) {
    struct client *client = &clients[socket];
    char *input = messages + message_bytes;
    memcpy(input, client->tail, client->tail_bytes);
    ssize_t received = recv(socket, input + client->tail_bytes, READ_BYTES, MSG_DONTWAIT);
    if (received == 0) close(socket);
    if (received <= 0) return;
    if (received == READ_BYTES) errx(1, "a batch is too large");

    size_t length = client->tail_bytes + received;
    if (length < frame_bytes && client->tail_bytes == 0 && memcmp(input + NAME_AT, "PUBLISH", 7) != 0) {
        input[length] = '\0';
        answer_other_command(socket, input);
        return;
    }
    client->replies_owed = length / frame_bytes;
    for (size_t frame = 0; frame < client->replies_owed; frame++) {
        memcpy(input + frame * frame_bytes + NAME_AT, "message", 7);
    }
    client->tail_bytes = length % frame_bytes;
    memcpy(client->tail, input + length - client->tail_bytes, client->tail_bytes);
    message_bytes += length - client->tail_bytes;
}

static void watch(int poller, int socket, unsigned int interests) {
    struct epoll_event event = {.events = interests, .data.fd = socket};
    if (socket < 0 || socket >= MAX_CLIENTS) errx(1, "cannot take another client");
    if (epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event) != 0) err(1, "epoll_ctl");
}

static int listen_on(const char *host, int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = inet_addr(host)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    int on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    /* Accepted sockets inherit this. */
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0) err(1, "bind");
    if (listen(listener, MAX_CLIENTS) != 0) err(1, "listen");
    return listener;
}

int main(int argc, char **argv) {
    if (argc != 7) errx(1, "usage: floor --port PORT --bind ADDRESS --frame-bytes BYTES");
    frame_bytes = atoi(argv[6]);
    if (frame_bytes < 32 || frame_bytes > MAX_FRAME_BYTES) errx(1, "--frame-bytes is out of range");
    for (size_t at = 0; at < sizeof replies; at += REPLY_BYTES) memcpy(replies + at, REPLY, REPLY_BYTES);
    int listener = listen_on(argv[4], atoi(argv[2]));
    int poller = epoll_create1(0);
    watch(poller, listener, EPOLLIN);

    for (;;) {
        struct epoll_event events[MAX_CLIENTS];
        int ready = epoll_wait(poller, events, MAX_CLIENTS, -1);
        message_bytes = 0;
        for (int i = 0; i < ready; i++) {
            if (events[i].data.fd == listener) {
                watch(poller, accept(listener, NULL, NULL), EPOLLIN | EPOLLET);
            } else {
                read_from(events[i].data.fd);
            }
        }
        for (int i = 0; i < subscriber_count && message_bytes > 0; i++) {
            write_all(subscribers[i], messages, message_bytes);
        }
        for (int i = 0; i < ready; i++) {
            struct client *client = &clients[events[i].data.fd];
            if (client->replies_owed > 0) write_all(events[i].data.fd, replies, client->replies_owed * REPLY_BYTES);
            client->replies_owed = 0;
        }
    }
}
