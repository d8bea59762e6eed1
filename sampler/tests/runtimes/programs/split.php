<?php
// Spends CPU, waiting time or memory in shares that it measures itself. It begins and ends on a line of input each.

const PAGE = 4096;

function cpu(): float
{
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec']
        + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e6;
}

function wall(): float
{
    return hrtime(true) / 1e9;
}

function resident(): float
{
    $pages = explode(' ', file_get_contents('/proc/self/statm'));
    return ($pages[1] - $pages[2]) * PAGE;
}

function spin(int $rounds): int
{
    for ($count = 0, $sum = 0; $count < $rounds; $count++) {
        $sum = ($sum + $count) % 1021;
    }
    return $sum;
}

// Requests that were all alike would fall into step with the samples.
function vary(int $rounds): int
{
    return intdiv($rounds, 2) + mt_rand(0, $rounds);
}

function next_after(int $number): int
{
    return ($number * 31 + 7) % 1021;
}

function count_to(int $limit): Generator
{
    for ($number = 0; $number < $limit; $number++) {
        yield $number;
    }
}

class Work
{
    public array $spent = [];
    public array $cpu = [];
    private array $kept = [];
    private int $quarterOfRequest;
    private int $crunch;

    // How much of a request no sampler can see depends on its length, so that is the same on any machine.
    public function __construct(float $requestSeconds)
    {
        $speed = max($this->roundsPerSecond(), $this->roundsPerSecond(), $this->roundsPerSecond());
        $this->quarterOfRequest = (int) ($requestSeconds / 4 * $speed);
        // Beside its naps, this is long enough for four copies to want more than one CPU.
        $this->crunch = (int) (0.012 * $speed);
    }

    public function measure(string $method, string $meter): void
    {
        $before = $meter();
        $this->$method();
        $this->spent[$method] = ($this->spent[$method] ?? 0) + $meter() - $before;
    }

    private function roundsPerSecond(): float
    {
        $before = cpu();
        spin(600000);
        return 600000 / (cpu() - $before);
    }

    private function query(): void
    {
        spin(vary(3 * $this->quarterOfRequest));
    }

    private function render(): void
    {
        spin(vary($this->quarterOfRequest));
    }

    private function idle(): void
    {
        usleep(1000);
    }

    // The kernel often takes the CPU away as the CPU clock is read, so that must happen within this method.
    private function crunch(): void
    {
        $before = cpu();
        spin($this->crunch);
        $this->cpu['crunch'] = ($this->cpu['crunch'] ?? 0) + cpu() - $before;
    }

    private function nap(): void
    {
        usleep(6000);
    }

    private function long_nap(): void
    {
        usleep(17000);
    }

    private function plain_loop(): int
    {
        return spin(400000);
    }

    private function tiny_calls(): int
    {
        for ($count = 0, $number = 0; $count < 150000; $count++) {
            $number = next_after($number);
        }
        return $number;
    }

    private function hashing(): string
    {
        for ($count = 0, $text = ''; $count < 10000; $count++) {
            $text = md5($text);
        }
        return $text;
    }

    private function generating(): int
    {
        $sum = 0;
        foreach (count_to(100000) as $number) {
            $sum += $number;
        }
        return $sum;
    }

    private function callbacks(): int
    {
        return count(array_map(fn ($number) => $number + 1, range(0, 50000)));
    }

    private function grow_much(): void
    {
        $this->keepPages(12);
    }

    private function grow_little(): void
    {
        $this->keepPages(4);
    }

    // Slowly, as an app does, on any machine. A burst that is over between two samples would go to whatever ran next.
    private function keepPages(int $times): void
    {
        for (; $times > 0; $times--) {
            $this->kept[] = str_repeat('x', 64 * PAGE);
            for ($due = cpu() + 0.003; cpu() < $due;) {
                spin(2000);
            }
        }
    }
}

ini_set('memory_limit', '-1');
$request = ['cpu', ['query', 'render', 'idle']];
[$meter, $methods] = [
    'cpu' => ['cpu', ['plain_loop', 'tiny_calls', 'hashing', 'generating', 'callbacks']],
    'busy' => ['cpu', ['query', 'render']],
    'bursts' => $request,
    'requests' => $request,
    'longer_requests' => $request,
    'wall' => ['wall', ['crunch', 'nap', 'long_nap']],
    'growth' => ['resident', ['grow_much', 'grow_little']],
][$argv[1]];
$work = new Work(['bursts' => 0.0001, 'longer_requests' => 0.003][$argv[1]] ?? 0.001);

echo "ready\n";
fgets(STDIN);
if (extension_loaded('excimer')) {
    $excimer = new ExcimerProfiler();
    $excimer->setEventType(EXCIMER_CPU);
    $excimer->setPeriod(0.004);
    $excimer->start();
}
stream_set_blocking(STDIN, false);
while (fgets(STDIN) === false && !feof(STDIN)) {
    // Looking for input is no part of any method, so it is done seldom.
    for ($due = wall() + 0.05; wall() < $due;) {
        foreach ($methods as $method) {
            $work->measure($method, $meter);
        }
    }
}
stream_set_blocking(STDIN, true);
echo json_encode(['spent' => $work->spent, 'cpu' => (object) $work->cpu]), "\n";
fgets(STDIN);
if (isset($excimer)) {
    $excimer->stop();
    echo json_encode(array_map(fn ($counts) => $counts['inclusive'], $excimer->getLog()->aggregateByFunction())), "\n";
    fgets(STDIN);
}
