<?php
// parked.php includes this file.

return eval('return Shop\concurrently($waits);');
