<?php
// Waits for input under every kind of frame, or under a very deep stack. First it prints PHP's own backtrace.

namespace Shop;

function park(bool $waits): int
{
    if (!$waits) {
        return 0;
    }
    $status = function_exists('opcache_get_status') ? opcache_get_status() : false;
    $places = [[__FILE__, __LINE__ + 8]];
    foreach (debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS) as $call) {
        if (isset($call['file'])) {
            $places[] = [$call['file'], $call['line']];
        }
    }
    $isCached = isset($status['scripts'][__FILE__]);
    echo json_encode(['places' => $places, 'is_cached' => $isCached, 'has_jit' => $status['jit']['on'] ?? false]), "\n";
    return strlen(fgets(STDIN));
}

trait Taxed
{
    public function tax(bool $waits): int
    {
        return max(
            0,
            $this->größe($waits, 'an', 'extra', 'argument')
        );
    }
}

abstract class Base
{
    use Taxed;

    public static function open(bool $waits): int
    {
        return (new static())->tax($waits);
    }
}

class Cart extends Base
{
    public function __call(string $name, array $arguments): int
    {
        return array_map(fn ($waits) => $this->total($waits), [$arguments[0]])[0];
    }

    private function total(bool $waits): int
    {
        foreach (pages($waits) as $price) {
            return $price;
        }
    }
}

function pages(bool $waits): \Generator
{
    yield from rows($waits);
    echo 'never';
}

function rows(bool $waits): \Generator
{
    yield from cells($waits);
    echo 'never';
}

function cells(bool $waits): \Generator
{
    yield require __DIR__ . '/template.php';
}

function concurrently(bool $waits): int
{
    $receipt = new class {
        public function __get(string $name): int
        {
            return park($name === 'waiting');
        }
    };
    $print = fn () => $receipt->{$waits ? 'waiting' : 'ready'};
    if (PHP_VERSION_ID < 80100) {
        return $print();
    }
    $fiber = new \Fiber($print);
    $fiber->start();
    return $fiber->getReturn();
}

function descend(int $depth): int
{
    return $depth === 0 ? park(true) : 1 + descend($depth - 1);
}

if ($argv[1] === 'deep') {
    descend(10000);
}
// The last round waits, by when a JIT has compiled what it will.
for ($round = 300; $round >= 0; $round--) {
    Cart::open($round === 0);
}
