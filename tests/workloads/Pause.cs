// The same as pause.c, 30 C# calls deep.

#nullable enable
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;

public static class Pause
{
    private static readonly long[] Gaps = new long[3000];

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static int Descend(int depth)
    {
        if (depth > 0) return Descend(depth - 1) + 1;
        long last = Stopwatch.GetTimestamp();
        for (int count = 0; count < Gaps.Length;)
        {
            long time = Stopwatch.GetTimestamp();
            if (time - last > 3000) Gaps[count++] = time - last;
            last = time;
        }
        return 0;
    }

    public static void Main()
    {
        Descend(29);
        Array.Sort(Gaps);
        Console.WriteLine(Gaps[1500]);
    }
}
