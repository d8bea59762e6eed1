import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.zip.Deflater;

/** Starts the scenes that its arguments name, prints "ready", and then echoes its input. It compiles on Java 8. */
public class Scenes {
    interface Body {
        void run() throws Exception;
    }

    static final int DEPTH = 300;
    static final List<byte[]> HELD = new ArrayList<>();
    static volatile long number;
    static volatile Object garbage;

    public static void main(String[] scenes) throws Exception {
        for (String scene : scenes) {
            Scenes.class.getDeclaredMethod(scene).invoke(null);
        }
        System.out.println("ready");
        InputStream input = System.in;
        for (int next = input.read(); next >= 0; next = input.read()) {
            System.out.write(next);
            System.out.flush();
        }
    }

    static void start(String name, Body body) {
        Thread thread = new Thread(() -> {
            try {
                body.run();
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        }, name);
        thread.setDaemon(true);
        thread.start();
    }

    static void repeat(String name, Body body) {
        start(name, () -> {
            while (true) {
                body.run();
            }
        });
    }

    /** The ways in which a healthy server's threads wait. */
    static void idle() throws Exception {
        ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        start("acceptor", server::accept);
        start("sleeper \"quoted\"\nand broken", () -> Thread.sleep(Long.MAX_VALUE));
        Object signal = new Object();
        repeat("waiter", () -> {
            synchronized (signal) {
                signal.wait();
            }
        });
        Executors.newFixedThreadPool(1, task -> {
            Thread thread = new Thread(task, "pooled");
            thread.setDaemon(true);
            return thread;
        }).submit(() -> number++).get();
    }

    static void monitors() {
        Object stock = new Object();
        Object ledger = new Object();
        CyclicBarrier holding = new CyclicBarrier(3);
        start("seller", () -> takeMonitors(stock, ledger, holding));
        start("auditor", () -> takeMonitors(ledger, stock, holding));
        start("customer", () -> {
            holding.await();
            queueUp(stock);
        });
    }

    static void takeMonitors(Object first, Object second, CyclicBarrier holding) throws Exception {
        synchronized (first) {
            holding.await();
            synchronized (second) {
                number++;
            }
        }
    }

    static void queueUp(Object monitor) {
        synchronized (monitor) {
            number++;
        }
    }

    static void locks() {
        crossLocks("payer", "payee", Lock::lock);
    }

    /** The JVM calls this a deadlock too, but it ends by itself. */
    static void timedLocks() {
        crossLocks("patient", "hopeful", lock -> lock.tryLock(1, TimeUnit.HOURS));
    }

    interface Taker {
        void take(Lock lock) throws Exception;
    }

    static void crossLocks(String one, String other, Taker taker) {
        Lock left = new ReentrantLock();
        Lock right = new ReentrantLock();
        CyclicBarrier holding = new CyclicBarrier(2);
        start(one, () -> takeLocks(left, right, holding, taker));
        start(other, () -> takeLocks(right, left, holding, taker));
    }

    static void takeLocks(Lock first, Lock second, CyclicBarrier holding, Taker taker) throws Exception {
        first.lock();
        holding.await();
        taker.take(second);
    }

    /** Works three times as long under heavy as under light, at the end of a deep stack. */
    static void compute() {
        repeat("a computing thread", () -> descend(DEPTH));
    }

    static void descend(int depth) {
        if (depth > 0) {
            descend(depth - 1);
        } else {
            heavy();
            light();
        }
    }

    static void heavy() {
        spin(3_000_000);
    }

    static void light() {
        spin(1_000_000);
    }

    /** A loop over a long has a safepoint in each round on every JDK. */
    static void spin(long rounds) {
        long state = number;
        for (long round = 0; round < rounds; round++) {
            state = state * 6364136223846793005L + (state >>> 17) + round;
        }
        number = state;
    }

    /** Spends half of its CPU time, by its own clock, in zlib, where JFR takes no sample. */
    static void compress() {
        byte[] input = new byte[1 << 17];
        new java.util.Random(1).nextBytes(input);
        byte[] output = new byte[2 << 20];
        Deflater deflater = new Deflater();
        ThreadMXBean clock = ManagementFactory.getThreadMXBean();
        long[] lead = {0};
        repeat("compressor", () -> {
            long before = clock.getCurrentThreadCpuTime();
            if (lead[0] > 0) {
                light();
                lead[0] -= clock.getCurrentThreadCpuTime() - before;
                return;
            }
            deflater.reset();
            deflater.setInput(input);
            deflater.finish();
            deflater.deflate(output);
            lead[0] += clock.getCurrentThreadCpuTime() - before;
        });
    }

    static void allocate() {
        repeat("allocator", () -> {
            makeGarbage();
            Thread.sleep(1);
        });
    }

    static void makeGarbage() {
        for (int count = 0; count < 64; count++) {
            garbage = new long[512];
        }
    }

    /** Allocates a gigabyte before any capture, and little from then on. */
    static void allocatedEarly() throws Exception {
        CyclicBarrier done = new CyclicBarrier(2);
        start("early bird", () -> allocateMuchAndThenLittle(done));
        done.await();
    }

    static void allocatedEarlyVirtually() throws Exception {
        CyclicBarrier done = new CyclicBarrier(2);
        Runnable task = new java.util.concurrent.FutureTask<>(() -> {
            allocateMuchAndThenLittle(done);
            return null;
        });
        Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
        done.await();
    }

    static void allocateMuchAndThenLittle(CyclicBarrier done) throws Exception {
        for (int count = 0; count < 4096; count++) {
            garbage = new byte[256 << 10];
        }
        done.await();
        while (true) {
            garbage = new byte[64 << 10];
            Thread.sleep(10);
        }
    }

    /** Collects without end once JFR records. JFR's first start would take very long beside that. */
    static void collect() {
        start("collector", () -> {
            while (Thread.getAllStackTraces().keySet().stream().noneMatch(it -> it.getName().endsWith("Scheduler"))) {
                Thread.sleep(50);
            }
            while (true) {
                System.gc();
            }
        });
    }

    static void contend() {
        Object monitor = new Object();
        Lock lock = new ReentrantLock(true);
        for (int index = 0; index < 2; index++) {
            repeat("monitor " + index, () -> holdMonitor(monitor));
            repeat("lock " + index, () -> holdLock(lock));
        }
    }

    static void holdMonitor(Object monitor) throws Exception {
        synchronized (monitor) {
            Thread.sleep(30);
        }
        Thread.sleep(1);
    }

    static void holdLock(Lock lock) throws Exception {
        lock.lock();
        Thread.sleep(30);
        lock.unlock();
    }

    /** Needs Java 21. */
    static void computeVirtually() throws Exception {
        Runnable task = () -> {
            while (true) {
                heavy();
            }
        };
        Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
    }

    /** Leaves 4 MiB of the heap free. */
    static void fillHeap() {
        Runtime runtime = Runtime.getRuntime();
        System.gc();
        long room = runtime.maxMemory() - runtime.totalMemory() + runtime.freeMemory() - (4 << 20);
        for (long held = 0; held < room; held += 8 << 10) {
            HELD.add(new byte[8 << 10]);
        }
    }
}
