<?php
// Calls and returns as fast as it can, on frames of one size. No name that ends in one letter calls one of the other.

function leaf_a(int $number): int
{
    return $number % 7 + 1;
}

function leaf_b(int $number): int
{
    return $number % 5 + 2;
}

function middle_a(int $number): int
{
    return leaf_a($number) + 1;
}

function middle_b(int $number): int
{
    return leaf_b($number) + 2;
}

function mapping_a(int $number): int
{
    return array_map('leaf_a', [$number, $number])[0];
}

function mapping_b(int $number): int
{
    return array_map('leaf_b', [$number, $number])[0];
}

echo "ready\n";
for ($number = 0;;) {
    $number = middle_a($number);
    $number = middle_b($number);
    $number = mapping_a($number);
    $number = mapping_b($number);
}
