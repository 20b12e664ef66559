// Command harness times Quamina. The protocol is described in ../__init__.py.
package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"quamina.net/go/quamina"
)

type harness struct {
	matcher *quamina.Quamina
	events  [][]byte
}

func main() {
	// Spend memory to collect less often, as one would for throughput.
	debug.SetGCPercent(400)
	// The default matcher is the fast one: it keeps nothing for deleting patterns.
	h := harness{must(quamina.New()), lines(os.Args[2])}
	for id, pattern := range lines(os.Args[1]) {
		check(h.matcher.AddPattern(id, string(pattern)))
	}
	runtime.GC()

	answers := json.NewEncoder(os.Stdout)
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		check(answers.Encode(h.answer(requests.Text())))
	}
}

func (h harness) answer(request string) any {
	var count int
	var seconds float64
	if request == "about" {
		return runtime.Version()
	}
	if _, err := fmt.Sscanf(request, "count %g", &seconds); err == nil {
		return h.count(seconds)
	}
	must(fmt.Sscanf(request, "time %d %g", &count, &seconds))
	return h.timedPass(count, seconds)
}

func (h harness) count(secondsMax float64) (counts []int) {
	started := time.Now()
	for _, event := range h.events {
		counts = append(counts, len(must(h.matcher.MatchesForEvent(event))))
		if time.Since(started).Seconds() > secondsMax {
			break
		}
	}
	return counts
}

func (h harness) timedPass(count int, secondsMin float64) []any {
	started := time.Now()
	for done := count; ; done += count {
		for _, event := range h.events[:count] {
			must(h.matcher.MatchesForEvent(event))
		}
		if seconds := time.Since(started).Seconds(); seconds >= secondsMin {
			return []any{done, seconds}
		}
	}
}

func lines(path string) [][]byte {
	return bytes.Split(bytes.TrimSpace(must(os.ReadFile(path))), []byte("\n"))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
