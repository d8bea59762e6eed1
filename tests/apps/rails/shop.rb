# frozen_string_literal: true

require "rails"
require "action_controller/railtie"

# A whole Rails application, with one slow page and one that leaks.
class Shop < Rails::Application
  config.load_defaults Rails::VERSION::STRING.to_f
  config.root = __dir__
  config.api_only = true
  config.cache_classes = true
  config.eager_load = true
  config.cache_store = :null_store
  config.secret_key_base = SecureRandom.hex(64)
  config.logger = Logger.new($stdout)
  config.log_level = :warn
end

Shop.initialize!

Shop.routes.draw do
  get "/checkout", to: "orders#checkout"
  get "/report", to: "reports#show"
  get "/health", to: "health#show"
end

class OrdersController < ActionController::API
  def checkout
    prices = Array.new(params.fetch(:items, 300).to_i) { |item| 100 + (item * 37 % 900) }
    render json: { saving: best_discount(prices), receipt: print_receipt(prices).bytesize }
  end

  private

  # The hot spot: it tries every pair of items.
  def best_discount(prices)
    prices.map { |first| prices.map { |second| (first + second) % 97 }.max }.max
  end

  def print_receipt(prices)
    prices.first(20).map { |cents| ActiveSupport::NumberHelper.number_to_currency(cents / 100.0) }.join("\n")
  end
end

class ReportsController < ActionController::API
  ROWS = []

  def show
    remember_rows
    render plain: format_totals
  end

  private

  # The leak: about 10 MB a request.
  def remember_rows
    2_500.times { |row| ROWS << total_of(row).to_s.ljust(4_000) }
  end

  # It takes as long, and keeps nothing.
  def format_totals
    2_500.times.sum { |row| total_of(row) }.to_s
  end

  # Rails' `sum` would build an array each time, and garbage makes a process grow too.
  def total_of(row)
    (1..200).inject(0) { |total, column| total + (row * column) }
  end
end

class HealthController < ActionController::API
  def show
    render plain: "ok"
  end
end
