# Waits for a server in each way that a client may, and for a client as a server does. It prints the server's port.
require "io/wait"
require "socket"

SERVER = TCPServer.new("127.0.0.1", 0)
PORT = SERVER.addr[1]
CLIENT = TCPSocket.new("127.0.0.1", PORT)
ACCEPTED = SERVER.accept

def call_blocking
  TCPSocket.new("127.0.0.1", PORT).read(1)
end

def call_with_timeout
  TCPSocket.new("127.0.0.1", PORT).wait_readable(3600)
end

def call_by_select
  IO.select([TCPSocket.new("127.0.0.1", PORT)])
end

def serve_client
  ACCEPTED.read(1)
end

def watch_both
  client = TCPSocket.new("127.0.0.1", PORT)
  IO.select([client, TCPServer.new("127.0.0.1", 0)])
end

%i[call_blocking call_with_timeout call_by_select serve_client watch_both].each { |work| Thread.new { send(work) } }
puts PORT
$stdout.flush
sleep
