package host;

import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.sql.Date;
import java.sql.ParameterMetaData;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Time;
import java.sql.Timestamp;
import java.sql.Types;
import java.time.DateTimeException;
import java.time.LocalDate;
import java.time.LocalTime;
import java.time.format.DateTimeFormatter;
import java.util.HexFormat;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Values as IBM's CLI spells them. A parameter that does not fit its type exactly is an error. */
final class Values {
    static final int TIMESTAMP_SIZE = 26;
    static final int TIMESTAMP_DIGITS = 6;
    private static final DateTimeFormatter TIMESTAMP_OUT = DateTimeFormatter.ofPattern("uuuu-MM-dd HH:mm:ss.SSSSSS");
    private static final Pattern TIMESTAMP_IN =
            Pattern.compile("(\\d{4}-\\d\\d-\\d\\d)(?:[ T-](\\d\\d[:.]\\d\\d[:.]\\d\\d)(?:\\.(\\d{0,12}))?)?");

    private Values() {}

    static int odbcType(int jdbcType) {
        return switch (jdbcType) {
            case Types.BLOB -> -98;
            case Types.CLOB -> -99;
            case Types.SQLXML -> -370;
            case Types.NUMERIC -> Types.DECIMAL;
            case Types.JAVA_OBJECT -> Types.LONGVARCHAR;
            default -> jdbcType;
        };
    }

    static byte[] read(ResultSet row, int at, int type, int scale) throws SQLException {
        if (isBinary(type)) {
            return row.getBytes(at);
        }
        Object value = type == Types.CLOB ? row.getString(at) : row.getObject(at);
        if (value == null) {
            return null;
        }
        String text;
        if (value instanceof Boolean truth) {
            text = truth ? "1" : "0";
        } else if (value instanceof BigDecimal number) {
            text = number.setScale(Math.max(scale, number.scale())).toPlainString();
        } else if (value instanceof Timestamp time) {
            text = TIMESTAMP_OUT.format(time.toLocalDateTime());
        } else {
            text = value.toString();
        }
        return text.getBytes(StandardCharsets.UTF_8);
    }

    static void bind(PreparedStatement statement, ParameterMetaData parameters, int at, boolean raw, byte[] bytes)
            throws SQLException {
        int type = parameters.getParameterType(at);
        if (bytes == null) {
            statement.setNull(at, type);
            return;
        }
        int size = parameters.getPrecision(at);
        try {
            if (isBinary(type)) {
                byte[] value = raw ? bytes : HexFormat.of().parseHex(decode(bytes));
                checkLength(value.length, size);
                statement.setBytes(at, value);
            } else {
                statement.setObject(at, parse(decode(bytes), type, size, parameters.getScale(at)));
            }
        } catch (CharacterCodingException error) {
            throw new Db2Error("22021", -330, "Parameter " + at + " is not UTF-8.");
        } catch (IllegalArgumentException error) {
            throw new Db2Error("22018", -420, "Parameter " + at + " is no valid value of its type.");
        } catch (ArithmeticException error) {
            throw new Db2Error("22003", -302, "Parameter " + at + " is out of range.");
        } catch (DateTimeException error) {
            throw new Db2Error("22007", -180, "Parameter " + at + " is no valid date or time: " + error.getMessage());
        }
    }

    private static Object parse(String text, int type, int size, int scale) throws Db2Error {
        return switch (type) {
            case Types.SMALLINT -> Integer.valueOf(number(text).shortValueExact());
            case Types.INTEGER -> Integer.valueOf(number(text).intValueExact());
            case Types.BIGINT -> Long.valueOf(number(text).longValueExact());
            case Types.DECIMAL, Types.NUMERIC -> decimal(number(text).setScale(scale), size);
            case Types.REAL -> Float.valueOf((float) floating(text, number(text).floatValue()));
            case Types.DOUBLE -> Double.valueOf(floating(text, number(text).doubleValue()));
            case Types.BOOLEAN -> truth(text);
            case Types.DATE -> Date.valueOf(date(text));
            case Types.TIME -> Time.valueOf(time(text));
            case Types.TIMESTAMP -> timestamp(text);
            default -> {
                checkLength(text.length(), size);
                yield text;
            }
        };
    }

    private static BigDecimal number(String text) {
        return new BigDecimal(text.strip());
    }

    private static BigDecimal decimal(BigDecimal value, int precision) {
        if (value.precision() > precision) {
            throw new ArithmeticException();
        }
        return value;
    }

    private static double floating(String text, double value) {
        if (Double.isInfinite(value) || value == 0 && number(text).signum() != 0) {
            throw new ArithmeticException();
        }
        return value;
    }

    private static Boolean truth(String text) {
        return switch (text.strip().toLowerCase(Locale.ROOT)) {
            case "1", "t", "true" -> true;
            case "0", "f", "false" -> false;
            default -> throw new IllegalArgumentException();
        };
    }

    private static LocalDate date(String text) {
        LocalDate date = LocalDate.parse(text.strip());
        // Derby's calendar lacks ten days of October 1582, and would move them.
        if (date.getYear() < 1 || date.getYear() > 9999 || !Date.valueOf(date).toLocalDate().equals(date)) {
            throw new DateTimeException(text);
        }
        return date;
    }

    /** Hour 24 is refused, since Derby would turn it into 0. */
    private static LocalTime time(String text) {
        return LocalTime.parse(text.strip().replace('.', ':'));
    }

    private static Timestamp timestamp(String text) {
        Matcher parts = TIMESTAMP_IN.matcher(text.strip());
        if (!parts.matches()) {
            throw new DateTimeException(text);
        }
        BigDecimal fraction = new BigDecimal("0." + (parts.group(3) == null ? "" : parts.group(3)));
        LocalTime time = parts.group(2) == null ? LocalTime.MIDNIGHT : time(parts.group(2));
        int micros = fraction.movePointRight(TIMESTAMP_DIGITS).intValueExact();
        return Timestamp.valueOf(date(parts.group(1)).atTime(time.withNano(micros * 1000)));
    }

    private static void checkLength(int length, int size) throws Db2Error {
        if (length > size) {
            throw new Db2Error("22001", -302, "A value of length " + length + " is too long for " + size + ".");
        }
    }

    private static String decode(byte[] bytes) throws CharacterCodingException {
        return StandardCharsets.UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes)).toString();
    }

    private static boolean isBinary(int type) {
        return type == Types.BINARY || type == Types.VARBINARY || type == Types.LONGVARBINARY || type == Types.BLOB;
    }
}
