<?php
// A page that spends most of its time in the app's own code, and the rest in a package.

namespace Shop;

require __DIR__ . '/vendor/acme/Kernel.php';

class Cart
{
    public function bestDiscount(int $items): int
    {
        $best = 0;
        for ($first = 0; $first < $items; $first++) {
            for ($second = 0; $second < $items; $second++) {
                $saving = $first * $second % 97;
                $best = $saving > $best ? $saving : $best;
            }
        }
        return $best;
    }
}

echo \Acme\Kernel::handle([new Cart(), 'bestDiscount'], 1000);
