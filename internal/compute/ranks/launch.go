package ranks

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
)

// These are set by Open MPI, by MPICH and its kin, by MVAPICH, by srun and by torchrun.
// SLURM_NTASKS is not among them, as the single process of a batch script has it too.
var (
	sizeVariables      = []string{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE"}
	localRankVariables = []string{"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID", "LOCAL_RANK"}
)

// A launch is a number that a launcher put in the environment, and its variable.
type launch struct {
	variable string // empty if there is none
	number   int
}

func firstSet(variables []string) launch {
	for _, variable := range variables {
		if number, err := strconv.ParseUint(os.Getenv(variable), 10, 31); err == nil {
			return launch{variable, int(number)}
		}
	}
	return launch{}
}

// apart is the error of processes that were started together but cannot reach each other.
func (l launch) apart(reason string) error {
	return fmt.Errorf("this process is one of %d (says %s), but %s; or, to train separate runs, unset that variable and give each its own --out",
		l.number, l.variable, reason)
}

// LocalRank is this process's number among those that a launcher started on its host, or 0.
func LocalRank() int { return firstSet(localRankVariables).number }

// cpuAffinity is equal for ranks that compete for the same cores.
func cpuAffinity() string {
	host, _ := os.Hostname()
	status, _ := os.ReadFile("/proc/self/status") // elsewhere than on Linux, nothing is bound
	return host + " " + string(regexp.MustCompile(`Cpus_allowed_list:.*`).Find(status))
}
