// A program's end of the socket to the worker that watches it. channel.py is the other end.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>

namespace {

// Until it has its answer, the program carries out the worker's orders.
enum Verb : uint64_t { ANSWER, READ, READ_TEXT, WRITE, FETCH, STORE, FIND_VARIABLE };
struct Order {
    uint64_t verb, address, bytes;
};
struct Message {
    char name[32];
    uint64_t count, words[15];
};

int channel = -1;
std::recursive_mutex channel_lock;

void obey_on_device(const Order& order);  // the last three verbs

// A program whose worker is gone has nobody to run for.
void send_all(const void* data, size_t bytes) {
    for (ssize_t sent; bytes; bytes -= sent, data = (const char*)data + sent)
        if ((sent = send(channel, data, bytes, MSG_NOSIGNAL)) < 0 && (sent = 0, errno != EINTR)) _exit(1);
}

void receive_all(void* data, size_t bytes) {
    for (ssize_t got; bytes; bytes -= got, data = (char*)data + got) {
        errno = 0;
        if ((got = recv(channel, data, bytes, 0)) <= 0 && (got = 0, errno != EINTR)) _exit(1);
    }
}

void reply(const void* data, uint64_t bytes) { send_all(&bytes, sizeof bytes), send_all(data, bytes); }

void connect_once() {
    static pid_t owner;  // a child of a fork gets a socket of its own
    if (owner == getpid()) return;
    owner = getpid();
    sockaddr_un address = {AF_UNIX};
    strncpy(address.sun_path, getenv("OPTIML_SOCKET") ?: "", sizeof address.sun_path - 1);
    channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(channel, (sockaddr*)&address, sizeof address)) _exit(1);
}

uint64_t ask_with(const char* name, const uint64_t* words, int count) {
    std::lock_guard<std::recursive_mutex> lock(channel_lock);
    connect_once();
    Message message = {{}, uint64_t(count)};
    strncpy(message.name, name, sizeof message.name - 1);
    memcpy(message.words, words, count * sizeof *words);
    send_all(&message, sizeof message);
    for (Order order;;) {
        receive_all(&order, sizeof order);
        char* address = (char*)order.address;
        if (order.verb == ANSWER) return order.address;
        if (order.verb == READ) reply(address, order.bytes);
        else if (order.verb == READ_TEXT) reply(address, strlen(address));
        else if (order.verb == WRITE) receive_all(address, order.bytes);
        else obey_on_device(order);
    }
}

template <class... Words>
uint64_t ask(const char* name, Words... words) {
    const uint64_t all[] = {(uint64_t)words..., 0};
    return ask_with(name, all, sizeof...(words));
}

}  // namespace
