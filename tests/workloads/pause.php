<?php

// The same as pause.c, 30 PHP calls deep.

declare(strict_types=1);

function call0(): array
{
    for ($gaps = [], $last = hrtime(true); count($gaps) < 3000; $last = $time) {
        $time = hrtime(true);
        if ($time - $last > 3000) {
            $gaps[] = $time - $last;
        }
    }
    return $gaps;
}

// Each has code of its own, since a recursion is quicker to read.
foreach (range(0, 27) as $depth) {
    eval('function call' . ($depth + 1) . "(): array { return call$depth(); }");
}
$gaps = call_user_func('call28');
sort($gaps);
echo $gaps[1500], "\n";
