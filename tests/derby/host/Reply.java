package host;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** One message to the driver. */
final class Reply extends ByteArrayOutputStream {
    private Reply(int status) {
        // Room for the length.
        number(0).number(status);
    }

    static Reply success() {
        return new Reply(0);
    }

    static Reply failure(Db2Error error, int rowsStarted) {
        return new Reply(1).text(error.getSQLState()).number(error.getErrorCode()).text(error.getMessage())
                .number(rowsStarted);
    }

    Reply number(int value) {
        writeBytes(ByteBuffer.allocate(4).putInt(value).array());
        return this;
    }

    Reply flag(boolean value) {
        return number(value ? 1 : 0);
    }

    Reply bytes(byte[] value) {
        number(value == null ? -1 : value.length);
        if (value != null) {
            writeBytes(value);
        }
        return this;
    }

    Reply text(String value) {
        return bytes(value == null ? null : value.getBytes(StandardCharsets.UTF_8));
    }

    void sendTo(OutputStream output) throws IOException {
        ByteBuffer.wrap(buf).putInt(count - 4);
        writeTo(output);
    }
}
