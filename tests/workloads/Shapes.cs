// Usage: Shapes MILLISECONDS SHAPE...
// Each shape prints its name and the lines of its callers as .NET has them, and then runs as `t:SHAPE`.

#nullable enable
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

namespace Shop;

public static class Work
{
    public const MethodImplOptions OwnFrame = MethodImplOptions.NoInlining;
    public static int Milliseconds { get; set; }

    public static void Rename(string name) => File.WriteAllText("/proc/thread-self/comm", name);

    [MethodImpl(OwnFrame)]
    private static long Hot(long sum)
    {
        for (int i = 0; i < 200; i++) sum = sum % 1000003 * 31 + i;
        return sum;
    }

    // Its loop is compiled anew while it runs, by on-stack replacement.
    [MethodImpl(OwnFrame)]
    public static long Burn(string tag)
    {
        var lines = new StackTrace(1, true).GetFrames().Select(frame => frame.GetFileLineNumber());
        Console.WriteLine($"{tag} {string.Join(' ', lines.Where(line => line != 0))}");
        long sum = 0, deadline = Environment.TickCount64 + Milliseconds;
        Rename($"t:{tag}");
        for (long i = 0; i % 1000 != 0 || Environment.TickCount64 < deadline; i++) sum = Hot(sum);
        Rename("idle");
        return sum;
    }
}

public sealed class Cart<TItem>
{
    [MethodImpl(Work.OwnFrame)]
    public long Total(string tag) => Work.Burn(tag) + 1;

    [MethodImpl(Work.OwnFrame)]
    public long Deep(string tag, int depth) => (depth == 0 ? Total(tag) : Deep(tag, depth - 1)) + 1;

    public async Task<long> Checkout(string tag)
    {
        await Task.Yield();
        return Total(tag);
    }
}

public static class Program
{
    // Each method is freed before the next is made.
    private static void Reuse()
    {
        for (int index = 10; index < 20; index++)
        {
            Dynamic($"reuse{index}");
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
    }

    [MethodImpl(Work.OwnFrame)]
    private static void Dynamic(string tag)
    {
        var method = new DynamicMethod(tag, typeof(long), [typeof(string)]);
        var code = method.GetILGenerator();
        code.Emit(OpCodes.Ldarg_0);
        code.Emit(OpCodes.Call, ((Func<string, long>)Work.Burn).Method);
        code.Emit(OpCodes.Neg);
        code.Emit(OpCodes.Ret);
        method.CreateDelegate<Func<string, long>>()(tag);
    }

    private static void Wait()
    {
        var gate = new object();
        var waiter = new Thread(() =>
        {
            Work.Rename("t:lock");
            lock (gate) Work.Rename("idle");
        });
        lock (gate)
        {
            waiter.Start();
            Work.Rename("t:timer");
            Thread.Sleep(Work.Milliseconds);
            Work.Rename("idle");
        }
        waiter.Join();
    }

    public static void Main(string[] words)
    {
        Work.Milliseconds = int.Parse(words[0]);
        var cart = new Cart<string>();
        foreach (var tag in words[1..])
        {
            if (tag == "async") cart.Checkout(tag).Wait();
            else if (tag == "deep") cart.Deep(tag, 300);
            else if (tag == "listed") new List<string> { tag }.ForEach(item => cart.Total(item));
            else if (tag == "reuse") Reuse();
            else if (tag == "waits") Wait();
            else cart.Total(tag);
        }
    }
}
