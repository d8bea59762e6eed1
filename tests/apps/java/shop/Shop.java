package shop;

import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.util.concurrent.Phaser;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;

/** A servlet on Tomcat, which keeps itself busy with /checkout. /deadlock stops two of its threads for good. */
public class Shop extends HttpServlet {
    private static final int PORT = 8080;
    private final Object stock = new Object();
    private final Object ledger = new Object();

    @SuppressWarnings("deprecation")
    public static void main(String[] arguments) throws Exception {
        Tomcat tomcat = new Tomcat();
        tomcat.setBaseDir("/tmp/tomcat");
        tomcat.setPort(PORT);
        tomcat.getConnector();
        Context context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "shop", new Shop());
        context.addServletMappingDecoded("/*", "shop");
        tomcat.start();
        while (true) {
            try (InputStream answer = URI.create("http://127.0.0.1:" + PORT + "/checkout").toURL().openStream()) {
                answer.readAllBytes();
            }
            Thread.sleep(40);
        }
    }

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
        switch (request.getRequestURI()) {
            case "/checkout" -> response.getWriter().println(bestDiscount(System.nanoTime()));
            case "/deadlock" -> {
                Phaser holding = new Phaser(2);
                new Thread(() -> transfer(stock, ledger, holding), "seller").start();
                new Thread(() -> transfer(ledger, stock, holding), "auditor").start();
            }
            default -> response.getWriter().println("ok");
        }
    }

    private static long bestDiscount(long cart) {
        long best = 0;
        for (int offer = 0; offer < 10_000_000; offer++) {
            cart = cart * 6364136223846793005L + 1;
            best = Math.max(best, cart % 1000);
        }
        return best;
    }

    private static void transfer(Object from, Object to, Phaser holding) {
        synchronized (from) {
            holding.arriveAndAwaitAdvance();
            synchronized (to) {
                holding.arrive();
            }
        }
    }
}
