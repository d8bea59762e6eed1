<?php
// A page that only waits, as for a database.

namespace Shop;

function askIndex(): void
{
    usleep(20000);
}

askIndex();
echo 'nothing found';
