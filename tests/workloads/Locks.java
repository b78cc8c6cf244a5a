import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.ReentrantLock;

/** Threads that wait. Each method is named for what it waits for, or for the lock that it holds. */
public final class Locks {
    private static final Object MONITOR = new Object();
    private static final ReentrantLock LOCK = new ReentrantLock();

    private interface Step {
        void run() throws InterruptedException;
    }

    static void inMonitor() throws InterruptedException {
        synchronized (MONITOR) {
            MONITOR.hashCode();
        }
        Thread.sleep(3);
    }

    static void holdsMonitor() throws InterruptedException {
        synchronized (MONITOR) {
            Thread.sleep(30);
        }
        Thread.sleep(1);
    }

    static void inLock() throws InterruptedException {
        LOCK.lock();
        LOCK.unlock();
        Thread.sleep(3);
    }

    static void holdsLock() throws InterruptedException {
        LOCK.lock();
        Thread.sleep(30);
        LOCK.unlock();
        Thread.sleep(1);
    }

    static void inCondition() throws InterruptedException {
        new LinkedBlockingQueue<String>().take();
    }

    private static void repeat(String name, Step step) {
        new Thread(() -> {
            try {
                while (true) {
                    step.run();
                }
            } catch (InterruptedException stopped) {
                System.exit(1);
            }
        }, name).start();
    }

    public static void main(String[] arguments) {
        repeat("a thread that is in a monitor", Locks::inMonitor);
        repeat("a thread that holds a monitor", Locks::holdsMonitor);
        repeat("a thread that is in a lock", Locks::inLock);
        repeat("a thread that holds a lock", Locks::holdsLock);
        repeat("a thread that is in a \u961f\u5217", Locks::inCondition);
        System.out.println("paused");
    }
}
