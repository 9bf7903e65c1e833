# frozen_string_literal: true

# A Sidekiq process that runs plain, scheduled and failing jobs. Sidekiq loads this same file.
require "sidekiq"
require "sidekiq/api"
require "timeout"

class Square
  include Sidekiq::Worker
  sidekiq_options retry: 0

  def perform(number)
    Sidekiq.redis { |redis| redis.rpush("squares", number * number) }
  end
end

if Sidekiq.server?
  Sidekiq.options[:poll_interval_average] = 0.1
else
  ENV["REDIS_URL"] = "redis://127.0.0.1:#{ARGV.fetch(0)}/0"
  Sidekiq::Client.push_bulk("class" => Square, "args" => (0...29).map { |number| [number] })
  Square.perform_in(0.1, 29)
  Square.perform_async(nil)
  process = spawn("sidekiq", "--require", __FILE__, "--concurrency", "4", out: :err)
  begin
    Timeout.timeout(60) do
      squares = Array.new(30) { Sidekiq.redis { |redis| redis.blpop("squares").last.to_i } }
      sleep 0.01 until Sidekiq::DeadSet.new.size == 1 && Sidekiq::ProcessSet.new.size == 1
      puts squares.sum
    end
  ensure
    Process.kill("KILL", process)
    Process.wait(process)
  end
end
