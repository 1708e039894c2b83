// Package page writes runs as one HTML file: inline SVG, no script, and nothing fetched.
// However long a run is, the file holds a bounded number of points, bars and texts.
package page

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"io"
	"os"
	"slices"
	"time"

	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/report"
	"github.com/marsflow/marsflow/internal/runs"
)

const (
	colours = 8 // the classes c0 to c7 of page.css
	// MaxRuns is how many runs one page can tell apart.
	MaxRuns = colours

	timedEpisodes = 1000 // whose records are read for the timeline
	shownEpisodes = 6
)

// Run is what a page shows of one run.
type Run struct {
	runs.Status
	Setup   runs.Setup
	From    runs.Origin
	commits map[string][]runs.Commit // by agent
	sampled []period                 // when some episodes, from all over the run, were open
	Uptime  uptime
	Shown   []episode
	Colour  int
}

// Read adds to a run's status what else a page needs.
func Read(ctx context.Context, run *runs.Run, status runs.Status) (r Run, err error) {
	r = Run{Status: status, From: run.Manifest.From, commits: map[string][]runs.Commit{}}
	if r.Setup, _, err = run.LatestSetup(ctx); err != nil {
		return r, err
	}
	var activity []time.Time
	for _, agent := range r.Setup.Settings.TrainedAgents() {
		if r.commits[agent], err = run.CommitsAfter(ctx, agent, 0); err != nil {
			return r, err
		}
		for _, commit := range r.commits[agent] {
			activity = append(activity, commit.Time)
		}
	}
	records, err := run.SomeEpisodes(ctx, timedEpisodes)
	if err != nil {
		return r, err
	}
	for _, record := range records {
		r.sampled = append(r.sampled, period{cmp.Or(record.Began, record.Ended), record.Ended})
		activity = append(activity, record.Ended)
	}
	if err := r.readEpisodes(ctx, run, records); err != nil {
		return r, err
	}
	events, err := run.Events(ctx)
	r.Uptime = newUptime(events, activity)
	return r, err
}

// readEpisodes reads some of the episodes that have ended. If those are few, it adds what the open ones have sealed.
func (r *Run) readEpisodes(ctx context.Context, run *runs.Run, ended []runs.Episode) error {
	var numbers []int
	for _, record := range ended {
		numbers = append(numbers, record.Episode)
	}
	if len(ended) < shownEpisodes {
		groups, err := run.Training().GroupIDs(ctx, "")
		if err != nil {
			return err
		}
		for _, id := range groups {
			if number := runs.EpisodeOf(id); len(numbers) < shownEpisodes && !slices.Contains(numbers, number) {
				numbers = append(numbers, number)
			}
		}
		slices.Sort(numbers)
	}
	for _, number := range runs.Spread(numbers, shownEpisodes) {
		e := episode{Number: number}
		if transcript, err := run.Transcript(ctx, number); err != nil {
			e.Error = err.Error() // damage to one episode must not cost the whole page
		} else {
			e = newEpisode(transcript, r.Setup.Settings)
		}
		e.Open = !slices.ContainsFunc(ended, func(record runs.Episode) bool { return record.Episode == number })
		r.Shown = append(r.Shown, e)
	}
	return nil
}

var (
	//go:embed page.css
	style string
	//go:embed *.html
	templates embed.FS
)

// view is what page.html is given.
type view struct {
	Written    time.Time
	Style      template.CSS
	StyleHash  string
	Runs       []Run
	Recipes    []recipeView
	Comparison *comparison
	Curves     map[string][]chart // by section
}

// recipeView is a recipe's section, with those of its runs that have any of its metrics.
type recipeView struct {
	Section, Title string
	Runs           []Run
}

// Write writes the page of one run, or of several laid over each other.
func Write(w io.Writer, all []Run) error {
	hash := sha256.Sum256([]byte(style))
	v := view{
		Written: time.Now(), Curves: curves(all),
		Style: template.CSS(style), StyleHash: base64.StdEncoding.EncodeToString(hash[:]),
	}
	for i, r := range all {
		r.Colour = i
		r.Shown = runs.Spread(r.Shown, max(shownEpisodes/len(all), 2))
		v.Runs = append(v.Runs, r)
		if len(r.MetricRows()) > 0 {
			title := cmp.Or(report.Recipe(r.Recipe).View.Title, "The recipe's metrics")
			empty := recipeView{Section: r.recipeSection(), Title: title}
			section := findOrAdd(&v.Recipes, empty, func(v recipeView) string { return v.Section })
			section.Runs = append(section.Runs, r)
		}
	}
	if len(all) > 1 {
		v.Comparison = compare(all)
	}
	functions := template.FuncMap{
		"plain": report.Plain, "brief": brief, "date": date, "score": score, "reward": reward, "scores": newScores,
		"count": count, "span": span, "rowsLeftOut": report.RowsLeftOut, "poolRows": report.PoolRows,
	}
	return template.Must(template.New("page.html").Funcs(functions).ParseFS(templates, "*.html")).Execute(w, v)
}

// findOrAdd points to the element of a list that has a value's key. If there is none, it appends the value.
func findOrAdd[T any, K comparable](list *[]T, value T, key func(T) K) *T {
	i := slices.IndexFunc(*list, func(element T) bool { return key(element) == key(value) })
	if i < 0 {
		i = len(*list)
		*list = append(*list, value)
	}
	return &(*list)[i]
}

// IsOne reports whether a file is a page that Write wrote.
func IsOne(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 256)) // what cannot be read is not one
	return bytes.Contains(head, []byte(`<meta name="generator" content="marsflow">`))
}

// agentColour is the same wherever an agent is drawn.
func agentColour(settings *config.Settings, agent string) int {
	return max(slices.Index(settings.AgentNames(), agent), 0) % colours
}
