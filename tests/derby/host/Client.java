package host;

import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.net.Socket;
import java.sql.SQLException;
import java.util.Arrays;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;

/** One socket. A thread reads it while another works, so that a cancel or a hang-up is seen during a statement. */
final class Client {
    private static final ScheduledExecutorService WATCHDOG = Executors.newSingleThreadScheduledExecutor();
    private static final long STACK_BYTES = 16 << 20;

    private final Socket socket;
    private final BlockingQueue<Optional<Request>> requests = new LinkedBlockingQueue<>();
    private final Thread worker = new Thread(null, this::work, "worker", STACK_BYTES);
    private volatile Session session;
    private Request running;
    private long waitingSince;

    private Client(Socket socket) {
        this.socket = socket;
    }

    static void serve(Socket socket) throws IOException {
        socket.setTcpNoDelay(true);
        Client client = new Client(socket);
        client.worker.start();
        new Thread(client::read, "reader").start();
    }

    void hangUp() {
        try {
            socket.close();
        } catch (IOException error) {
            error.printStackTrace();
        }
    }

    private void read() {
        Request last = null;
        try {
            DataInputStream input = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
            while (true) {
                Request request = new Request(input);
                if (request.kind == Request.Kind.CANCEL) {
                    if (last != null && last.statement == request.statement) {
                        last.stopped = Db2Error.cancelled("HY008");
                    }
                } else {
                    last = request;
                    requests.add(Optional.of(request));
                }
            }
        } catch (IOException gone) {
            if (last != null) {
                last.stopped = Db2Error.cancelled("HY008");
            }
        } finally {
            requests.add(Optional.empty());
        }
    }

    private void work() {
        Future<?> watch = WATCHDOG.scheduleWithFixedDelay(this::watch, 20, 20, TimeUnit.MILLISECONDS);
        try {
            for (Optional<Request> next; (next = requests.take()).isPresent(); ) {
                Reply reply = answer(next.get());
                if (next.get().kind != Request.Kind.FREE) {
                    reply.sendTo(socket.getOutputStream());
                }
            }
        } catch (IOException | InterruptedException gone) {
            // The client has left, and its transaction is rolled back below.
        } catch (SQLException error) {
            // The database has been dropped, or cannot go on.
        } finally {
            watch.cancel(false);
            if (session != null) {
                session.database.clients.remove(this);
                session.close();
            }
            hangUp();
        }
    }

    private Reply answer(Request request) throws SQLException {
        Db2Error failure;
        setRunning(request);
        try {
            if (request.kind != Request.Kind.CONNECT) {
                return session.answer(request);
            }
            session = new Session(Database.named(request.text()), request.text(), request.number() != 0);
            session.database.clients.add(this);
            return Reply.success();
        } catch (SQLException error) {
            failure = request.stopped != null ? request.stopped : Db2Error.of(error);
        } catch (RuntimeException error) {
            error.printStackTrace();
            failure = new Db2Error("58004", -901, error.toString());
        } finally {
            setRunning(null);
        }
        if (session != null) {
            session.recover(failure);
            if (failure.getSQLState().startsWith("08")) {
                requests.add(Optional.empty());
            }
        }
        return Reply.failure(failure, request.rowsStarted);
    }

    private synchronized void setRunning(Request request) {
        running = request;
        waitingSince = 0;
        // An interrupt that came too late must not strike the next request.
        Thread.interrupted();
    }

    /** Only an interrupt ends a lock wait in Derby. It costs the connection, which `Session.recover` replaces. */
    private synchronized void watch() {
        if (running == null || session == null) {
            return;
        }
        long now = System.nanoTime();
        if (running.stopped == null && running.deadline != 0 && now - running.deadline > 0) {
            running.stopped = Db2Error.cancelled("HYT00");
        }
        boolean waiting = isWaitingForLock();
        waitingSince = !waiting ? 0 : waitingSince == 0 ? now : waitingSince;
        int patience = session.lockTimeout;
        if (running.stopped == null && waiting && patience >= 0
                && now - waitingSince >= TimeUnit.SECONDS.toNanos(patience)) {
            running.stopped = Db2Error.rolledBack(Db2Error.TIMEOUT, "CURRENT LOCK TIMEOUT has passed.");
        }
        if (running.stopped != null && waiting) {
            worker.interrupt();
        } else if (running.stopped != null) {
            session.cancelStatement();
        }
    }

    private boolean isWaitingForLock() {
        return worker.getState() == Thread.State.TIMED_WAITING
                && Arrays.stream(worker.getStackTrace()).anyMatch(call -> call.getMethodName().equals("waitForGrant"));
    }
}
