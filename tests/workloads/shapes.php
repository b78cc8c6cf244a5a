<?php

// Usage: shapes.php MILLISECONDS SHAPE...
// Each shape prints its name and the lines of its callers as PHP has them, and then runs as `t:SHAPE`.

declare(strict_types=1);

namespace Shop;

use Fiber;
use Generator;

function rename(string $name): void
{
    // PHP remembers where the link leads, which is right while it has one thread.
    file_put_contents('/proc/self/comm', $name);
}

function now(): int
{
    $used = getrusage();
    return intdiv($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec'], 1000)
        + 1000 * ($used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec']);
}

function hot(int $count): int
{
    for ($sum = 0; $count > 0; $count--) {
        $sum = ($sum * 31 + $count) % 1000003;
    }
    return $sum;
}

function burn(string $tag, int $milliseconds): int
{
    $own = array_filter(debug_backtrace(), fn (array $frame): bool => ($frame['file'] ?? '') === __FILE__);
    echo $tag, ' ', implode(' ', array_column($own, 'line')), "\n";
    $deadline = now() + $milliseconds;
    rename("t:$tag");
    for ($sum = 0; now() < $deadline; $sum++) {
        $sum += $tag === 'regex' ? preg_match('/(a|b)*c$/', str_repeat('ab', 200) . 'c!') : hot(50000);
    }
    rename('idle');
    return $sum;
}

final class Cart
{
    public function __construct(private string $tag, private int $milliseconds)
    {
    }

    public static function open(string $tag, int $milliseconds): int
    {
        $cart = new self($tag, $milliseconds);
        return match ($tag) {
            'mapped' => array_map(fn (int $item): int => $item + $cart->total(), [1])[0],
            'generator' => $cart->outer()->current(),
            'fiber' => (new Fiber($cart->total(...)))->start() ?? 0,
            'deep' => $cart->deep(300),
            'waits' => $cart->nap(),
            default => $cart->total(),
        };
    }

    public function total(): int
    {
        return burn($this->tag, $this->milliseconds);
    }

    private function deep(int $depth): int
    {
        return $depth === 0 ? $this->total() : $this->deep($depth - 1);
    }

    private function outer(): Generator
    {
        yield from $this->middle();
    }

    private function middle(): Generator
    {
        yield from $this->inner();
    }

    private function inner(): Generator
    {
        yield $this->total();
    }

    private function nap(): int
    {
        rename('t:timer');
        usleep(1000 * $this->milliseconds);
        rename('idle');
        return 0;
    }
}

foreach (array_slice($argv ?? [], 2) as $shape) {
    Cart::open($shape, (int) $argv[1]);
}
