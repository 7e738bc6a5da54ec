package host;

import java.sql.DatabaseMetaData;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Types;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.function.Predicate;
import java.util.regex.Pattern;

/** ODBC's catalog functions. JDBC's have the same columns in the same order, and sometimes more after them. */
final class Catalog {
    private Catalog() {}

    /** Answers as an execution does, with all rows in one block. */
    static void answer(DatabaseMetaData catalog, Request request, Reply reply) throws SQLException {
        String function = request.text();
        String[] names = new String[request.number()];
        Arrays.setAll(names, at -> request.text());
        switch (function) {
            case "tables" -> {
                String[] types = names[2] == null || names[2].equals("%") ? null
                        : names[2].replace("'", "").strip().split("\\s*,\\s*");
                send(catalog.getTables(null, loose(names[0]), loose(names[1]), types), 5, reply, names[0], names[1]);
            }
            case "columns" ->
                    send(catalog.getColumns(null, loose(names[0]), loose(names[1]), loose(names[2])), 18, reply, names);
            case "primary keys" -> sendInKeyOrder(catalog.getPrimaryKeys(null, names[0], names[1]), reply);
            case "indexes", "unique indexes" ->
                    send(catalog.getIndexInfo(null, names[0], names[1], !function.equals("indexes"), true), 13, reply);
            case "foreign keys" -> send(names[1] == null ? catalog.getImportedKeys(null, names[2], names[3])
                    : names[3] == null ? catalog.getExportedKeys(null, names[0], names[1])
                    : catalog.getCrossReference(null, names[0], names[1], null, names[2], names[3]), 14, reply);
            case "types" -> {
                try (ResultSet rows = catalog.getTypeInfo()) {
                    write(rows, 18, reply, row -> names[0].equals("0") || names[0].equals(row[1]), -1);
                }
            }
            default -> throw new IllegalArgumentException(function);
        }
    }

    /** `patterns` are for the schema, the table and the column. */
    private static void send(ResultSet rows, int width, Reply reply, String... patterns) throws SQLException {
        Predicate<String[]> wanted = row -> !Bridge.SCHEMA.equals(row[1]);
        for (int at = 0; at < patterns.length; at++) {
            int column = at + 1;
            Predicate<String> matches = strict(patterns[at]);
            wanted = wanted.and(row -> matches.test(row[column]));
        }
        try (rows) {
            write(rows, width, reply, wanted, -1);
        }
    }

    /** JDBC orders a key by the names of its columns, and ODBC by their places. */
    private static void sendInKeyOrder(ResultSet rows, Reply reply) throws SQLException {
        try (rows) {
            write(rows, 6, reply, row -> true, 4);
        }
    }

    private static void write(ResultSet rows, int width, Reply reply, Predicate<String[]> wanted, int sortColumn)
            throws SQLException {
        Cursor.describe(rows.getMetaData(), width, reply.number(-1).flag(false));
        List<String[]> all = new ArrayList<>();
        while (rows.next()) {
            all.add(read(rows, width));
        }
        if (sortColumn >= 0) {
            all.sort(Comparator.comparingInt(row -> Integer.parseInt(row[sortColumn])));
        }
        all.stream().filter(wanted).forEach(row -> Arrays.stream(row).forEach(reply.flag(true)::text));
        reply.flag(false).flag(false);
    }

    private static String[] read(ResultSet rows, int width) throws SQLException {
        ResultSetMetaData columns = rows.getMetaData();
        String[] row = new String[width];
        int type = Types.NULL;
        for (int at = 1; at <= width; at++) {
            Object value = rows.getObject(at);
            value = switch (columns.getColumnLabel(at)) {
                case "TABLE_CAT", "PKTABLE_CAT", "FKTABLE_CAT" -> null;
                case "DATA_TYPE" -> type = Values.odbcType(rows.getInt(at));
                case "SQL_DATA_TYPE" -> type;
                case "COLUMN_SIZE", "PRECISION" -> type == Types.TIMESTAMP ? (Object) Values.TIMESTAMP_SIZE : value;
                case "DECIMAL_DIGITS", "MAXIMUM_SCALE" ->
                        type == Types.TIMESTAMP ? (Object) Values.TIMESTAMP_DIGITS : value;
                default -> value instanceof Boolean truth ? (truth ? "1" : "0") : value;
            };
            row[at - 1] = value == null ? null : value.toString();
        }
        return row;
    }

    /** Derby's patterns have no escape character, so it is given a wider one, and `strict` narrows its answer. */
    private static String loose(String pattern) {
        return pattern == null ? null : pattern.replaceAll("\\\\(.)", "$1");
    }

    private static Predicate<String> strict(String pattern) {
        if (pattern == null) {
            return name -> true;
        }
        StringBuilder regex = new StringBuilder("(?s)");
        Pattern.compile("(?s)\\\\?(.)").matcher(pattern).results().forEach(part -> regex.append(switch (part.group()) {
            case "%" -> ".*";
            case "_" -> ".";
            default -> Pattern.quote(part.group(1));
        }));
        return Pattern.compile(regex.toString()).asMatchPredicate();
    }
}
