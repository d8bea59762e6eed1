<?php
// Works at the bottom of a stack of about 120 frames. For each line of input it prints the time and the work done.

function work(): void
{
    stream_set_blocking(STDIN, false);
    for ($rounds = 0; !feof(STDIN); $rounds++) {
        for ($count = 0; $count < 100000; $count++);
        if (fgets(STDIN) !== false) {
            echo hrtime(true) / 1e9, " $rounds\n";
        }
    }
}

// Each layer has a class of its own, so that no two frames share a function.
for ($depth = 0; $depth < 118; $depth++) {
    $next = $depth < 117 ? 'Layer' . ($depth + 1) . '::pass' : 'work';
    eval("class Layer$depth { static function pass() { $next(); } }");
}
Layer0::pass();
