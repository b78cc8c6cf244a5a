/** Allocates 512 MiB of short-lived arrays in one method, once the test says so. */
public final class Burst {
    static volatile byte[] last;

    private Burst() {}

    static void copyEverything() {
        for (int round = 0; round < 512 * 1024; round++) {
            last = new byte[1008];
        }
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("paused");
        while (System.in.available() == 0) {
            Thread.onSpinWait();
        }
        copyEverything();
    }
}
