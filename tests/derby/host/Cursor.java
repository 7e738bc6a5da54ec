package host;

import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Types;

/** A result, sent in blocks. */
final class Cursor {
    /** A block is filled to this size even if fewer rows were asked for, as Db2's are. */
    private static final int SMALL_BLOCK = 32 << 10;
    private static final int LARGE_BLOCK = 8 << 20;

    private final ResultSet rows;
    private final int[] types;
    private final int[] scales;

    Cursor(ResultSet rows) throws SQLException {
        this.rows = rows;
        ResultSetMetaData columns = rows.getMetaData();
        types = new int[columns.getColumnCount()];
        scales = new int[types.length];
        for (int at = 0; at < types.length; at++) {
            types[at] = columns.getColumnType(at + 1);
            scales[at] = columns.getScale(at + 1);
        }
    }

    /** `columns` is null for a statement that is no query. */
    static void describe(ResultSetMetaData columns, Reply reply) throws SQLException {
        describe(columns, columns == null ? 0 : columns.getColumnCount(), reply);
    }

    static void describe(ResultSetMetaData columns, int count, Reply reply) throws SQLException {
        reply.number(count);
        for (int at = 1; at <= count; at++) {
            int type = columns.getColumnType(at);
            boolean isTimestamp = type == Types.TIMESTAMP;
            reply.text(columns.getColumnLabel(at)).number(Values.odbcType(type));
            reply.number(isTimestamp ? Values.TIMESTAMP_SIZE : columns.getPrecision(at));
            reply.number(isTimestamp ? Values.TIMESTAMP_DIGITS : columns.getScale(at)).number(columns.isNullable(at));
        }
    }

    /** Returns whether more rows may follow. */
    boolean writeBlock(Request request, int wanted, Reply reply) throws SQLException {
        boolean more = true;
        for (int sent = 0; reply.size() < (sent < wanted ? LARGE_BLOCK : SMALL_BLOCK) && (more = rows.next()); sent++) {
            request.checkNotStopped();
            reply.flag(true);
            for (int at = 0; at < types.length; at++) {
                reply.bytes(Values.read(rows, at + 1, types[at], scales[at]));
            }
        }
        reply.flag(false).flag(more);
        return more;
    }

    void close() throws SQLException {
        rows.close();
    }
}
