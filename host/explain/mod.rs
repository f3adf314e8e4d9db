//! NaN diagnosis.
//!
//! A `survey` evaluates every reduction once, on the device. With those at hand, `values` can work
//! out any single element of any node, and `trace` walks from element to element, back to an origin.

mod report;
mod survey;
mod trace;
mod values;

pub use report::{Cause, NanReport, Origin};

use crate::{Expr, Float, Result, Site};
use values::{Place, Values};

impl<T: Float> Expr<T> {
    /// Says where the first NaN of the result came from, or gives `None` if there is none.
    ///
    /// It follows that NaN back through views, selects, gathers and reductions, to the operation
    /// that made it or the input that already held it. A NaN that was discarded on the way, as by
    /// [`where_`](crate::where_) or [`nan_to_num`](Self::nan_to_num), is never blamed. If infinities
    /// made the NaN, it follows those too.
    ///
    /// An expression pays nothing for this until it is called. The call costs a few evaluations and
    /// room for the result of each reduction and softmax, and only single elements leave the device.
    /// An [`Array`](crate::Array) does not remember how it was computed, so call this on the expression.
    ///
    /// ```
    /// # use evenkeel::{Array, Cause, Device};
    /// let device = Device::best()?;
    /// let logits = Array::from_slice(&device, &[1f32, 2., 3., 100.], [2, 2])?;
    /// let weights = logits.exp();
    /// let loss = (&weights / weights.sum(evenkeel::keep(1))).log().mean(..);
    ///
    /// let report = loss.explain_nan()?.unwrap();
    /// // div at src/main.rs:5:12 made NaN at [1, 1] from inf / inf;
    /// // exp at src/main.rs:4:22 made inf at [1, 1] from exp(100)
    /// println!("{report}");
    /// assert_eq!((report.nan.site.op, report.nan.cause), ("div", Cause::Operation));
    /// assert_eq!(report.nan.index, [1, 1]);
    /// assert_eq!(report.infinities[0].operands, [100.0]);
    ///
    /// assert!(logits.log_softmax(1).mean(..).explain_nan()?.is_none());
    /// # Ok::<(), evenkeel::Error>(())
    /// ```
    #[track_caller]
    pub fn explain_nan(&self) -> Result<Option<NanReport>> {
        let site = Site::new("explain_nan");
        let Some(position) = self.first_nan()? else {
            return Ok(None);
        };
        let result = Place {
            term: &self.term,
            position,
        };
        trace::explain(Values::new(site, &self.term)?, site, result).map(Some)
    }

    /// The result is stored first, so that it is fused and rounded as the caller's own was.
    fn first_nan(&self) -> Result<Option<usize>> {
        let result = self.eval()?.reshape([-1]);
        if self.term.shape().size() == 0 {
            return Ok(None);
        }
        let position = result.argmax(..).item()? as usize;
        let value = result.slice(crate::s![position]).item()?;
        Ok(value.to_f64().is_nan().then_some(position))
    }
}
