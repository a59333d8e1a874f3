// A C interface to Gloo, which lets no exception out and whose waits can be aborted.
//
// One thread makes every call for a session, except that any thread may call se_gloo_abort. A call
// that fails returns false, and the session can then only be freed.

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/reduce.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include <cstring>
#include <mutex>
#include <stdexcept>

// These are the structs of the same names in shim.rs.
struct Bytes {
    void* start;
    size_t len;
};

struct Board {
    void* user;
    void (*put)(void* user, const char* key, Bytes value);
    // The value lasts until the next call. Returns false if it will never come.
    bool (*get)(void* user, const char* key, Bytes* value);
};

struct Folder {
    const void* user;
    void (*fold)(const void* user, Bytes total, const void* input);
    size_t element_bytes;
};

struct Transfer {
    Bytes bytes;
    int peer;
    bool is_send;
};

namespace {

using gloo::transport::UnboundBuffer;
using std::chrono::milliseconds;

// The caller keeps the deadlines, and aborts a call that is overdue.
constexpr std::chrono::hours kForever(24 * 365 * 10);

// Gloo's own algorithms use slots that have a prefix in their highest byte.
constexpr uint64_t kTransferSlot = 0;

// Closing a context's connections does not wake a call that waits. This does.
class Waits {
public:
    // Runs `wait`, which waits on `buffer`, and throws if the session is aborted before it ends.
    template <typename Wait> void run(UnboundBuffer& buffer, Wait wait) {
        if (!watch(&buffer)) {
            throw std::runtime_error("aborted");
        }
        const std::unique_ptr<Waits, void (*)(Waits*)> unwatch(
            this, [](Waits* waits) { waits->watch(nullptr); });
        if (!wait()) {
            throw std::runtime_error("aborted");
        }
    }

    void abort() {
        const std::lock_guard<std::mutex> lock(mutex_);
        is_aborted_ = true;
        if (awaited_ != nullptr) {
            awaited_->abortWaitRecv();
            awaited_->abortWaitSend();
        }
    }

private:
    bool watch(UnboundBuffer* buffer) {
        const std::lock_guard<std::mutex> lock(mutex_);
        awaited_ = is_aborted_ ? nullptr : buffer;
        return !is_aborted_;
    }

    std::mutex mutex_;
    UnboundBuffer* awaited_ = nullptr;
    bool is_aborted_ = false;
};

// Gloo's algorithms take a wait that was aborted for one that has succeeded, so this throws
// instead.
class AbortableBuffer final : public UnboundBuffer {
public:
    AbortableBuffer(std::unique_ptr<UnboundBuffer> inner, Waits& waits)
        : UnboundBuffer(inner->ptr, inner->size), inner_(std::move(inner)), waits_(waits) {}

    bool waitRecv(int* rank, milliseconds /*timeout*/) override {
        waits_.run(*inner_, [&] { return inner_->waitRecv(rank, kForever); });
        return true;
    }

    bool waitSend(int* rank, milliseconds /*timeout*/) override {
        waits_.run(*inner_, [&] { return inner_->waitSend(rank, kForever); });
        return true;
    }

    void abortWaitRecv() override { inner_->abortWaitRecv(); }

    void abortWaitSend() override { inner_->abortWaitSend(); }

    void send(int to, uint64_t slot, size_t offset, size_t bytes) override {
        inner_->send(to, slot, offset, bytes);
    }

    void recv(int from, uint64_t slot, size_t offset, size_t bytes) override {
        inner_->recv(from, slot, offset, bytes);
    }

    void recv(std::vector<int> from, uint64_t slot, size_t offset, size_t bytes) override {
        inner_->recv(std::move(from), slot, offset, bytes);
    }

private:
    std::unique_ptr<UnboundBuffer> inner_;
    Waits& waits_;
};

// A transport whose buffers are all abortable, those that an algorithm makes for itself included.
class AbortableTransport final : public gloo::transport::Context {
public:
    AbortableTransport(std::shared_ptr<Context> inner, Waits& waits)
        : Context(inner->rank, inner->size), inner_(std::move(inner)), waits_(waits) {}

    std::unique_ptr<gloo::transport::Pair>& getPair(int peer) override {
        return inner_->getPair(peer);
    }

    std::unique_ptr<gloo::transport::Pair>& createPair(int peer) override {
        return inner_->createPair(peer);
    }

    std::unique_ptr<UnboundBuffer> createUnboundBuffer(void* start, size_t bytes) override {
        return std::make_unique<AbortableBuffer>(inner_->createUnboundBuffer(start, bytes), waits_);
    }

private:
    std::shared_ptr<Context> inner_;
    Waits& waits_;
};

class BoardStore final : public gloo::rendezvous::Store {
public:
    explicit BoardStore(Board board) : board_(board) {}

    void set(const std::string& key, const std::vector<char>& value) override {
        board_.put(board_.user, key.c_str(), {const_cast<char*>(value.data()), value.size()});
    }

    std::vector<char> get(const std::string& key) override {
        Bytes value{};
        if (!board_.get(board_.user, key.c_str(), &value)) {
            throw std::runtime_error("aborted");
        }
        const char* start = static_cast<const char*>(value.start);
        return {start, start + value.len};
    }

    using Store::wait;

    void wait(const std::vector<std::string>& keys) override {
        for (const std::string& key : keys) {
            get(key);
        }
    }

private:
    Board board_;
};

// Gloo takes its store by reference up to 2024, and as a shared pointer since. This passes for
// either.
struct StoreArgument {
    std::shared_ptr<gloo::rendezvous::Store> store;

    operator gloo::rendezvous::Store&() const { return *store; }

    operator std::shared_ptr<gloo::rendezvous::Store>() const { return store; }
};

class AbortableContext final : public gloo::rendezvous::Context {
public:
    using Context::Context;

    void connect(const char* host, Board board, Waits& waits) {
        auto device = gloo::transport::tcp::CreateDevice(host);
        connectFullMesh(StoreArgument{std::make_shared<BoardStore>(board)}, device);
        transportContext_ = std::make_shared<AbortableTransport>(transportContext_, waits);
    }
};

// Gives `options` the function that reduces, and then has `set_buffers` give it the buffers. That
// gets a null pointer to a type of the elements' size, which is all that Gloo needs to know of
// them.
template <typename Options, typename SetBuffers>
void set_reduction(Options& options, Folder folder, SetBuffers set_buffers) {
    options.setReduceFunction(
        [folder](void* total, const void* first, const void* second, size_t count) {
            const size_t bytes = count * folder.element_bytes;
            if (total == second) {
                std::swap(first, second);
            }
            if (total != first) {
                std::memcpy(total, first, bytes);
            }
            folder.fold(folder.user, {total, bytes}, second);
        });
    switch (folder.element_bytes) {
    case 1:
        return set_buffers(static_cast<uint8_t*>(nullptr));
    case 2:
        return set_buffers(static_cast<uint16_t*>(nullptr));
    case 4:
        return set_buffers(static_cast<uint32_t*>(nullptr));
    default:
        return set_buffers(static_cast<uint64_t*>(nullptr));
    }
}

uint8_t* start_of(Bytes bytes) { return static_cast<uint8_t*>(bytes.start); }

} // namespace

struct Session {
    Waits waits;
    std::shared_ptr<AbortableContext> context;
    char error[512] = "";

    // Gloo touches no memory of the caller's once this has returned, since its buffers are then
    // gone.
    template <typename Work> bool attempt(Work work) noexcept {
        try {
            work();
            return true;
        } catch (const std::exception& exception) {
            std::strncpy(error, exception.what(), sizeof error - 1);
        } catch (...) {
            std::strncpy(error, "an unknown exception", sizeof error - 1);
        }
        return false;
    }
};

extern "C" {

Session* se_gloo_new() noexcept { return new (std::nothrow) Session; }

void se_gloo_free(Session* session) noexcept { delete session; }

const char* se_gloo_error(const Session* session) noexcept { return session->error; }

void se_gloo_abort(Session* session) noexcept { session->waits.abort(); }

bool se_gloo_connect(Session* session, int rank, int size, const char* host, int64_t timeout_ms,
                     Board board) noexcept {
    return session->attempt([&] {
        session->context = std::make_shared<AbortableContext>(rank, size);
        session->context->setTimeout(milliseconds(timeout_ms));
        session->context->connect(host, board, session->waits);
    });
}

// Closes the connections, and ends Gloo's own thread.
void se_gloo_disconnect(Session* session) noexcept { session->context.reset(); }

bool se_gloo_barrier(Session* session) noexcept {
    return session->attempt([&] {
        gloo::BarrierOptions options(session->context);
        gloo::barrier(options);
    });
}

// `input` is either the start of `output`, or as many other bytes.
bool se_gloo_all_reduce(Session* session, void* input, Bytes output, Folder folder) noexcept {
    return session->attempt([&] {
        gloo::AllreduceOptions options(session->context);
        set_reduction(options, folder, [&](auto* type) {
            const size_t count = output.len / sizeof *type;
            if (input != output.start) {
                options.setInput(static_cast<decltype(type)>(input), count);
            }
            options.setOutput(static_cast<decltype(type)>(output.start), count);
        });
        gloo::allreduce(options);
    });
}

// It works in place, and leaves rubbish on every rank but the root.
bool se_gloo_reduce(Session* session, Bytes data, int root, Folder folder) noexcept {
    return session->attempt([&] {
        gloo::ReduceOptions options(session->context);
        options.setRoot(root);
        set_reduction(options, folder, [&](auto* type) {
            options.setOutput(static_cast<decltype(type)>(data.start), data.len / sizeof *type);
        });
        gloo::reduce(options);
    });
}

// This rank's part is in its place already.
bool se_gloo_all_gather(Session* session, Bytes data) noexcept {
    return session->attempt([&] {
        gloo::AllgatherOptions options(session->context);
        options.setOutput(start_of(data), data.len);
        gloo::allgather(options);
    });
}

bool se_gloo_broadcast(Session* session, Bytes data, int root) noexcept {
    return session->attempt([&] {
        gloo::BroadcastOptions options(session->context);
        options.setRoot(root);
        options.setOutput(start_of(data), data.len);
        gloo::broadcast(options);
    });
}

bool se_gloo_all_to_all(Session* session, Bytes input, Bytes output) noexcept {
    return session->attempt([&] {
        gloo::AlltoallOptions options(session->context);
        options.setInput(start_of(input), input.len);
        options.setOutput(start_of(output), output.len);
        gloo::alltoall(options);
    });
}

// No transfer is with this rank itself.
bool se_gloo_exchange(Session* session, const Transfer* transfers, size_t count) noexcept {
    return session->attempt([&] {
        std::vector<std::unique_ptr<UnboundBuffer>> buffers;
        for (size_t index = 0; index < count; index++) {
            const Transfer& transfer = transfers[index];
            buffers.push_back(
                session->context->createUnboundBuffer(transfer.bytes.start, transfer.bytes.len));
            if (transfer.is_send) {
                buffers.back()->send(transfer.peer, kTransferSlot);
            } else {
                buffers.back()->recv(transfer.peer, kTransferSlot);
            }
        }
        for (size_t index = 0; index < count; index++) {
            if (transfers[index].is_send) {
                buffers[index]->waitSend();
            } else {
                buffers[index]->waitRecv();
            }
        }
    });
}
}
