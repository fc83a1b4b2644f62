import java.math.BigDecimal;
import java.sql.Date;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.Arrays;

/** Prints what test_postgres.py expects, from the server at the address that it is given. */
public class Jdbc {
    public static void main(String[] arguments) throws SQLException {
        try (var connection = DriverManager.getConnection("jdbc:postgresql://" + arguments[0] + "/any", "anyone", "")) {
            var about = connection.getMetaData();
            for (var tables = about.getTables(null, "public", "%", new String[] {"TABLE"}); tables.next(); ) {
                System.out.println(tables.getString("TABLE_NAME"));
            }
            for (var columns = about.getColumns(null, "public", "trades", "%"); columns.next(); ) {
                System.out.print(columns.getString("COLUMN_NAME") + " " + columns.getString("TYPE_NAME") + ", ");
            }
            System.out.println();

            var query = connection.prepareStatement(
                "SELECT value_at_risk(sum(pnl), ?), sum(pnl), max(day), ? FROM trades WHERE desk = ? AND day = ?");
            // From the fifth time on, the driver names the statement and asks for binary.
            for (int time = 0; time < 8; time++) {
                query.setDouble(1, 0.75);
                query.setBigDecimal(2, new BigDecimal("-0.0012500"));
                query.setString(3, "Rates");
                query.setDate(4, Date.valueOf("2026-03-02"));
                var row = query.executeQuery();
                row.next();
                var vector = Arrays.toString((Double[]) row.getArray(2).getArray());
                System.out.println(row.getDouble(1) + " " + vector + " " + row.getDate(3) + " " + row.getBigDecimal(4));
            }

            connection.setAutoCommit(false);
            var paged = connection.createStatement();
            paged.setFetchSize(2);
            int count = 0;
            for (var rows = paged.executeQuery("SELECT * FROM trades"); rows.next(); ) {
                count++;
            }
            connection.commit();
            System.out.println(count + " rows");
        }
    }
}
