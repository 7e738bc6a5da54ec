package host;

import java.io.DataInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** One message from the driver. The format is described in the driver's `wire.rs`. */
final class Request {
    enum Kind { CONNECT, AUTOCOMMIT, ISOLATION, END, PREPARE, EXECUTE, CATALOG, FETCH, CLOSE, FREE, CANCEL }

    final Kind kind;
    final int statement;
    /** Set by other threads, when the request is to be given up. */
    volatile Db2Error stopped;
    /** By `System.nanoTime`, or 0 for none. */
    volatile long deadline;
    /** How many rows of parameters have been started. */
    int rowsStarted;
    private final ByteBuffer body;

    Request(DataInputStream input) throws IOException {
        byte[] bytes = new byte[input.readInt()];
        input.readFully(bytes);
        body = ByteBuffer.wrap(bytes);
        kind = Kind.values()[number()];
        statement = number();
    }

    int number() {
        return body.getInt();
    }

    byte[] bytes() {
        int length = number();
        if (length < 0) {
            return null;
        }
        byte[] bytes = new byte[length];
        body.get(bytes);
        return bytes;
    }

    String text() {
        byte[] bytes = bytes();
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }

    void checkNotStopped() throws Db2Error {
        if (stopped != null) {
            throw stopped;
        }
    }
}
