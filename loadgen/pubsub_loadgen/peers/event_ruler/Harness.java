import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import software.amazon.event.ruler.GenericMachine;

/** Times event-ruler. The protocol is described in ../__init__.py. */
public final class Harness {
    private final GenericMachine<Integer> machine;
    private final List<String> events;
    /** Accumulated only so that the JIT compiler cannot drop the matching as unused. */
    private long matches;

    private Harness(Path rules, Path events, boolean structured) throws Exception {
        this.events = Files.readAllLines(events);
        // Additional reuse of name states stays off: by its Javadoc, it trades speed for memory.
        machine = GenericMachine.<Integer>builder().withStructuredMatching(structured).build();
        int id = 0;
        for (String rule : Files.readAllLines(rules)) {
            machine.addRule(id++, rule);
        }
    }

    public static void main(String[] arguments) throws Exception {
        boolean structured = arguments[2].equals("structured");
        Harness harness = new Harness(Path.of(arguments[0]), Path.of(arguments[1]), structured);
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in));
        for (String request; (request = requests.readLine()) != null; ) {
            System.out.println(harness.answer(request.split(" ")));
        }
    }

    private Object answer(String[] words) throws Exception {
        switch (words[0]) {
            case "about":
                return "\"Java " + System.getProperty("java.version") + "\"";
            case "count":
                return count(Double.parseDouble(words[1]));
            case "time":
                return timedPass(Integer.parseInt(words[1]), Double.parseDouble(words[2]));
            default:
                throw new IllegalArgumentException("unknown request: " + words[0]);
        }
    }

    private List<Integer> count(double secondsMax) throws Exception {
        List<Integer> counts = new ArrayList<>();
        long started = System.nanoTime();
        for (String event : events) {
            counts.add(match(event));
            if (secondsSince(started) > secondsMax) {
                break;
            }
        }
        return counts;
    }

    private List<Number> timedPass(int count, double secondsMin) throws Exception {
        long started = System.nanoTime();
        for (long done = count; ; done += count) {
            for (String event : events.subList(0, count)) {
                matches += match(event);
            }
            double seconds = secondsSince(started);
            if (seconds >= secondsMin) {
                return List.of(done, seconds);
            }
        }
    }

    private int match(String event) throws Exception {
        return machine.rulesForJSONEvent(event).size();
    }

    private static double secondsSince(long startedNs) {
        return (System.nanoTime() - startedNs) / 1e9;
    }
}
