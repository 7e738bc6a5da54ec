package host;

import java.sql.SQLException;

/** An error with Db2's SQLSTATE and SQLCODE. */
final class Db2Error extends SQLException {
    /** The code of errors that have none of their own. */
    static final int CLI = -99999;
    static final int DEADLOCK = 2;
    static final int TIMEOUT = 68;
    private static final long serialVersionUID = 1;

    private boolean endsTransaction;

    Db2Error(String state, int code, String text) {
        super((code == CLI ? "" : String.format("SQL%04dN  ", Math.abs(code))) + text + "  SQLSTATE=" + state,
                state, code);
        endsTransaction = state.startsWith("40");
    }

    static Db2Error rolledBack(int reason, String text) {
        return new Db2Error("40001", -911, text + "  Reason code \"" + reason + "\".");
    }

    static Db2Error cancelled(String state) {
        return new Db2Error(state, -952, "Processing was cancelled.");
    }

    static Db2Error of(SQLException error) {
        if (error instanceof Db2Error known) {
            return known;
        }
        String state = error.getSQLState();
        String text = error.getMessage();
        // A failure in a routine, or in ALTER or LOCK TABLE, wraps the one that matters.
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            if (cause instanceof SQLException inner && String.valueOf(inner.getSQLState()).matches("40001|40XL.")) {
                state = inner.getSQLState();
            }
        }
        return switch (state) {
            case "40001" -> rolledBack(DEADLOCK, text);
            case "40XL1", "40XL2", "X0X02" -> rolledBack(TIMEOUT, text);
            case "21000" -> new Db2Error(state, -811, text);
            case "22001" -> new Db2Error(state, -433, text);
            case "22003" -> new Db2Error(state, -413, text);
            case "22007", "22008" -> new Db2Error("22007", -180, text);
            case "22012" -> new Db2Error(state, -801, text);
            case "22018" -> new Db2Error(state, -420, text);
            case "23502" -> new Db2Error(state, -407, text);
            case "23503" -> text.startsWith("DELETE") ? new Db2Error("23504", -532, text)
                    : new Db2Error(state, -530, text);
            case "23505" -> new Db2Error(state, -803, text);
            case "23510" -> new Db2Error("21506", -788, text);
            case "23513" -> new Db2Error(state, -545, text);
            case "42802" -> new Db2Error(state, -117, text);
            case "42818" -> new Db2Error(state, -401, text);
            case "42821" -> new Db2Error(state, -408, text);
            case "42X01", "42X02", "42X80" -> new Db2Error("42601", -104, text);
            case "42X04", "42X14" -> new Db2Error("42703", -206, text);
            case "42X05", "42X65", "42X86", "42X94", "42Y07", "42Y55", "X0X05", "X0X81" ->
                    new Db2Error("42704", -204, text);
            case "42X12" -> new Db2Error("42711", -612, text);
            case "42Y03" -> new Db2Error("42884", -440, text);
            case "42XA3", "42Z23" -> new Db2Error("428C9", -798, text);
            case "X0Y23", "X0Y25", "X0Y54" -> new Db2Error("42893", -478, text);
            case "X0Y32", "X0Y68" -> text.startsWith("Column") ? new Db2Error("42711", -612, text)
                    : new Db2Error("42710", -601, text);
            case "XCL16" -> new Db2Error("24501", -501, text);
            case "XCL52" -> cancelled("57014");
            default -> new Db2Error(state, CLI, text);
        };
    }

    Db2Error endingTransaction() {
        endsTransaction = true;
        return this;
    }

    boolean endsTransaction() {
        return endsTransaction;
    }
}
