import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Burns in a method that the JVM compiles. */
public final class Hot {
    private static long sink;

    private Hot() {}

    private static void hotJava() {
        for (int round = 0; round < 100_000; round++) {
            sink = sink * 31 + round;
        }
    }

    public static void main(String[] arguments) {
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        Thread.currentThread().setName("t:java");
        long end = threads.getCurrentThreadCpuTime() + 1_000_000_000L;
        while (threads.getCurrentThreadCpuTime() < end) {
            hotJava();
        }
    }
}
