<?php
// A page that answers with the microseconds of CPU time that each of its two steps has used.

namespace Shop;

function cpuMicros(): int
{
    $usage = getrusage();
    return ($usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec']) * 1000000
        + $usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec'];
}

function addTaxes(): int
{
    for ($line = 0, $total = 0; $line < 3000000; $line++) {
        $total = ($total + $line * 19) % 10007;
    }
    return $total;
}

function signInvoice(int $total): string
{
    return hash_pbkdf2('sha256', (string) $total, 'salt', 10000);
}

$began = cpuMicros();
$total = addTaxes();
$between = cpuMicros();
$signature = signInvoice($total);
echo json_encode(['addTaxes' => $between - $began, 'signInvoice' => cpuMicros() - $between, 'signature' => $signature]);
