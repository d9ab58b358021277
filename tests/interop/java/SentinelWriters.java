import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.masterreplica.MasterReplica;
import java.util.Arrays;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.redisson.Redisson;
import org.redisson.config.Config;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.RedisSentinelClient;

/**
 * Writes through the Sentinel clients of Jedis, Lettuce and Redisson, as test_sentinel.py describes.
 * They share one process, because a JVM is slow to start.
 */
public final class SentinelWriters {
    private SentinelWriters() {}

    public static void main(String[] addresses) {
        start("jedis", () -> jedis(addresses));
        start("lettuce", () -> lettuce(addresses));
        start("redisson", () -> redisson(addresses));
    }

    private static Consumer<String> jedis(String[] addresses) {
        Set<HostAndPort> sentinels =
                Arrays.stream(addresses).map(HostAndPort::from).collect(Collectors.toSet());
        var client = RedisSentinelClient.builder().masterName("main").sentinels(sentinels).build();
        return number -> client.sadd("jedis", number);
    }

    /** Connects with MasterReplica, which is the part of Lettuce that follows Sentinel's events. */
    private static Consumer<String> lettuce(String[] addresses) {
        var uri = RedisURI.create("redis-sentinel://" + String.join(",", addresses) + "#main");
        var commands = MasterReplica.connect(RedisClient.create(), StringCodec.UTF8, uri).sync();
        return number -> commands.sadd("lettuce", number);
    }

    private static Consumer<String> redisson(String[] addresses) {
        var config = new Config();
        var servers = config.useSentinelServers().setMasterName("main");
        for (String address : addresses) {
            servers.addSentinelAddress("redis://" + address);
        }
        var codec = org.redisson.client.codec.StringCodec.INSTANCE;
        Set<String> set = Redisson.create(config).getSet("redisson", codec);
        return set::add;
    }

    private static void start(String name, Supplier<Consumer<String>> connect) {
        new Thread(() -> keepWriting(name, connect.get()), name).start();
    }

    private static void keepWriting(String name, Consumer<String> write) {
        for (long number = 1; ; number++) {
            try {
                write.accept(Long.toString(number));
                System.out.println("acknowledged " + name + " " + number);
            } catch (RuntimeException error) {
                System.out.println("failed " + name + " " + number + " " + error);
            }
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(20));
        }
    }
}
