package host;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Timestamp;
import java.time.Instant;
import java.time.LocalDate;
import java.time.temporal.ChronoUnit;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;

/** The functions and procedures of `bridge.sql`. Types and indexes arrive as Derby prints them. */
public final class Routines {
    private static final Pattern NUMBER = Pattern.compile("\\d+");
    private static final Pattern NOT_THE_NAME = Pattern.compile(" ?\\(.*| FOR BIT DATA.*| NOT NULL");
    private static final AtomicLong LAST_MICROS = new AtomicLong();
    /** Derby records neither times nor small numbers for tables, so each gets them when first asked about. */
    private static final Map<String, Timestamp> TIMES = new ConcurrentHashMap<>();
    private static final Map<String, Integer> NUMBERS = new ConcurrentHashMap<>();
    private static final Map<String, String> FIRST_SHAPES = new ConcurrentHashMap<>();

    private Routines() {}

    static Timestamp uniqueTime() {
        long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        long micros = LAST_MICROS.updateAndGet(last -> Math.max(last + 1, now));
        return Timestamp.from(Instant.EPOCH.plus(micros, ChronoUnit.MICROS));
    }

    public static Timestamp transactionStartId() {
        return Session.CURRENT.get().transactionId();
    }

    public static void setLockTimeout(int seconds) {
        Session.CURRENT.get().lockTimeout = seconds;
    }

    public static void setClientInfo(String user, String host, String program, String account, String workload) {}

    public static void doNothing() {}

    public static String hex(byte[] bytes) {
        return HexFormat.of().withUpperCase().formatHex(bytes);
    }

    public static int days(Timestamp time) {
        return (int) ChronoUnit.DAYS.between(LocalDate.of(0, 12, 31), time.toLocalDateTime());
    }

    public static int midnightSeconds(Timestamp time) {
        return time.toLocalDateTime().toLocalTime().toSecondOfDay();
    }

    public static String pad(String schema) {
        return schema + " ".repeat(Math.max(0, 8 - schema.length()));
    }

    public static synchronized short tableNumber(String table) {
        return (short) (4 + NUMBERS.computeIfAbsent(table, key -> NUMBERS.size()) % 32000);
    }

    public static Timestamp createTime(String table) {
        return TIMES.computeIfAbsent(table, key -> uniqueTime());
    }

    public static Timestamp alterTime(String table) throws SQLException {
        StringBuilder columns = new StringBuilder(table);
        try (Connection connection = DriverManager.getConnection("jdbc:default:connection");
                PreparedStatement query = connection.prepareStatement("""
                        SELECT COLUMNNUMBER, COLUMNNAME, COLUMNDATATYPE, COLUMNDEFAULT
                        FROM SYS.SYSCOLUMNS --DERBY-PROPERTIES index=SYSCOLUMNS_INDEX1
                        WHERE REFERENCEID = ? ORDER BY 1 WITH UR""")) {
            query.setString(1, table);
            try (ResultSet rows = query.executeQuery()) {
                while (rows.next()) {
                    columns.append('\n').append(rows.getString(2)).append(rows.getString(3)).append(rows.getString(4));
                }
            }
        }
        String shape = columns.toString();
        Timestamp created = createTime(table);
        return FIRST_SHAPES.computeIfAbsent(table, key -> shape).equals(shape) ? created : createTime(shape);
    }

    /** P or U if the index serves a primary key or a unique constraint, and otherwise null. */
    public static String keyType(String table, String index) throws SQLException {
        try (Connection connection = DriverManager.getConnection("jdbc:default:connection");
                PreparedStatement query = connection.prepareStatement("""
                        SELECT C.TYPE FROM --DERBY-PROPERTIES joinOrder=FIXED
                            SYS.SYSCONSTRAINTS C --DERBY-PROPERTIES index=SYSCONSTRAINTS_INDEX3
                            , SYS.SYSKEYS K --DERBY-PROPERTIES index=SYSKEYS_INDEX1, joinStrategy=NESTEDLOOP
                        WHERE C.TABLEID = ? AND K.CONSTRAINTID = C.CONSTRAINTID AND K.CONGLOMERATEID = ? WITH UR""")) {
            query.setString(1, table);
            query.setString(2, index);
            try (ResultSet rows = query.executeQuery()) {
                return rows.next() ? rows.getString(1) : null;
            }
        }
    }

    public static String typeName(String type) {
        String name = NOT_THE_NAME.matcher(type).replaceAll("");
        return name.equals("CHAR") ? "CHARACTER" : name.equals("NUMERIC") ? "DECIMAL" : name;
    }

    public static int typeLength(String type) {
        return switch (typeName(type)) {
            case "BOOLEAN" -> 1;
            case "SMALLINT" -> 2;
            case "TIME" -> 3;
            case "INTEGER", "REAL", "DATE" -> 4;
            case "BIGINT", "DOUBLE" -> 8;
            case "TIMESTAMP" -> 10;
            case "LONG VARCHAR" -> 32700;
            default -> numbers(type).stream().findFirst().orElse(0);
        };
    }

    public static short typeScale(String type) {
        return switch (typeName(type)) {
            case "TIMESTAMP" -> Values.TIMESTAMP_DIGITS;
            case "DECIMAL" -> numbers(type).get(1).shortValue();
            default -> 0;
        };
    }

    /** Null for all but character strings. */
    public static String stringUnits(String type) {
        return switch (typeName(type)) {
            case "CHARACTER", "VARCHAR", "LONG VARCHAR", "CLOB" -> type.contains("BIT DATA") ? "OCTETS" : "CODEUNITS16";
            default -> null;
        };
    }

    /** From 1, or 0 if the index lacks the column. */
    public static short placeInIndex(String index, int column) {
        return (short) (numbers(index).indexOf(column) + 1);
    }

    private static List<Integer> numbers(String text) {
        return NUMBER.matcher(text).results().map(MatchResult::group).map(Integer::valueOf).toList();
    }
}
