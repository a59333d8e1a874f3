//! Which driver has been loaded, and what that means for the figures.

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Driver {
    Real,
    /// The strict simulated driver, which computes every result.
    Simulated,
    /// The simulated driver's timing model, with the factor on its costs.
    Model(f64),
}

impl Driver {
    /// The driver must have been loaded.
    pub(crate) fn loaded() -> Self {
        // SAFETY: the names are C strings, nothing new is loaded, and the address is not used.
        let is_simulated = unsafe {
            let driver = libc::dlopen(c"libcuda.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            !driver.is_null() && !libc::dlsym(driver, c"cudaSimHooks".as_ptr()).is_null()
        };
        if !is_simulated {
            return Self::Real;
        }
        let factor = std::env::var("CUDA_SIM_TIMING").unwrap_or_default();
        factor.parse().map_or(Self::Simulated, Self::Model)
    }

    /// Whether there are results to check.
    pub(crate) fn runs_kernels(self) -> bool {
        !matches!(self, Self::Model(_))
    }

    pub(crate) fn print_caveat(self) {
        match self {
            Self::Real => {}
            Self::Simulated => {
                println!("SIMULATED DRIVER: no GPU was used, and these times mean nothing.");
            }
            Self::Model(factor) => println!(
                "TIMING MODEL, with its costs multiplied by {factor}: these figures are from a \
                 model of the driver, not from a GPU. No kernel runs, so results are not checked."
            ),
        }
    }
}
