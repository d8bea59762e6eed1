# frozen_string_literal: true

# Keeps the shop busy: `ruby load.rb URL`. Run it in a pod of its own, so that it is not in the shop's profiles.

require "net/http"

url = URI(ARGV.fetch(0))

customers = Array.new(2) do
  Thread.new do
    loop do
      Net::HTTP.get_response(url).value
      File.write("/tmp/served", "") # for the readiness probe
      sleep 0.02 # leaves a small machine some CPU for the profiler
    rescue SystemCallError, SocketError, IOError, Timeout::Error, Net::HTTPFatalError => e
      warn e.message
      sleep 0.2
    end
  end
end
customers.each(&:join)
