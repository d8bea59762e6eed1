# frozen_string_literal: true

bind "tcp://0.0.0.0:3000"
workers 2
# With one thread each, two requests at a time keep both workers busy.
threads 1, 1
preload_app!
