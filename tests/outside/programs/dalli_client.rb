# Dalli with its defaults. The arguments are a port, and a user and password if any.

require 'dalli'

def check(seen, expected)
  raise "#{seen.inspect} is not #{expected.inspect}" unless seen == expected
end

Dalli.logger.level = Logger::ERROR
port, username, password = ARGV
# Only the timeout is not the default, since the test may run on a loaded machine.
options = { username: username, password: password, socket_timeout: 30 }.compact
cache = Dalli::Client.new("127.0.0.1:#{port}", options)
cache.flush
cache.set('row', { id: 7 }, 60)
check cache.get('row'), { id: 7 }
check cache.add('row', 1), false
cache.cas('row') { |row| row.merge(seen: true) }
cache.multi { cache.set('large', 'x' * 100_000) }
check cache.get_multi('row', 'none', 'large'), { 'row' => { id: 7, seen: true }, 'large' => 'x' * 100_000 }
check [cache.incr('count', 1, 0, 5), cache.incr('count', 2), cache.decr('count', 9)], [5, 7, 0]
check cache.touch('row', 5), true
check cache.stats.values.first['curr_items'], '3'
cache.delete('row')
check cache.fetch('row') { 'loaded' }, 'loaded'
puts 'ok'
