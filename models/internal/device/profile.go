package device

import "time"

// Profile says what each kind of program has cost.
type Profile struct {
	Seconds  map[string]float64 // on average over the devices
	Launches map[string]int     // on all of them together
}

// TakeProfile returns the profile of some devices since the last call.
func TakeProfile(devices []*Device) Profile {
	p := Profile{Seconds: map[string]float64{}, Launches: map[string]int{}}
	for _, d := range devices {
		d.client.mu.Lock()
		for _, program := range d.client.programs {
			if launches := program.launches.Swap(0); launches > 0 {
				p.Launches[program.kind] += int(launches)
				p.Seconds[program.kind] += time.Duration(program.spent.Swap(0)).Seconds() / float64(len(devices))
			}
		}
		d.client.mu.Unlock()
	}
	return p
}
